"""What a row is given: its number of rounds, a folder, and real services."""

from pathlib import Path
from tempfile import mkdtemp

from towpath.cli.terminal.output import tell
from towpath.runtime.programs import ensure_programs
from towpath.sandbox.folder import Sandbox
from towpath.sandbox.kafka import Kafka
from towpath.sandbox.processes import Supervisor
from towpath.sandbox.startup import bring_up

CLUSTERS = ("lab", "us", "eu")


class Bench:
    """Either the sandbox or Kafka alone runs, never both: the idle one would take CPU from the other."""

    def __init__(self, folder: Path, rounds: int | None, brokers: int) -> None:
        self.folder = folder
        self._rounds, self._brokers = rounds, brokers
        self.supervisor = Supervisor(folder / "services")
        """Runs Kafka without the sandbox, and any process that a row adds to it."""
        self._sandbox: Sandbox | None = None
        self._kafka: Kafka | None = None

    def rounds(self, default: int) -> int:
        return self._rounds or default

    async def sandbox(self) -> Sandbox:
        """With `CLUSTERS`, on Kafka. It stays up for the rows that follow."""
        if self._sandbox is None:
            self.stop()
            self._sandbox = await bring_up(
                self.folder / "sandbox", CLUSTERS, brokers=self._brokers, progress=tell
            )
        return self._sandbox

    async def kafka(self) -> Kafka:
        """Set up as the sandbox's, with nothing beside it. It stays up for the rows that follow."""
        if self._kafka is None:
            self.stop()
            await ensure_programs(["kafka-run-class"], tell)
            self.supervisor = Supervisor(Path(mkdtemp(prefix="services-", dir=self.folder)))
            self._kafka = Kafka(self._brokers)
            await self._kafka.launch(self.supervisor)
        return self._kafka

    def stop(self) -> None:
        """Ends every service. The next row that asks for one gets it afresh."""
        self.supervisor.kill_all()
        if self._sandbox:
            self._sandbox.supervisor.kill_all()
        self._sandbox = self._kafka = None
