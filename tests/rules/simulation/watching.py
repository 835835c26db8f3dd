"""A fleet whose clusters the model can see."""

from tests.rules.agents import Agent
from tests.rules.fleet import Fleet


class _WatchedAgent(Agent):
    """Lets the model see its cluster whenever it could itself."""

    def start(self):
        super().start()
        self.is_watching = False

    def work(self):
        has_reported = super().work()
        self.is_watching = self.is_up and not self.trouble
        if self.is_watching:
            self._fleet.model.look(self)
        return has_reported


class WatchedFleet(Fleet):
    def agent(self, cluster):
        if cluster not in self.agents:
            self.agents[cluster] = _WatchedAgent(cluster, self)
        return self.agents[cluster]
