"""What all viewers share, so that a further viewer costs little."""

from towpath.runtime.settings.page import PageSettings
from towpath.server.services import Services
from towpath.server.web.board import Board
from towpath.server.web.chronicle import Chronicle
from towpath.server.web.recalling import Recall


class Site:
    def __init__(self, services: Services, settings: PageSettings) -> None:
        self.services, self.settings, self.fleet = services, settings, services.fleet
        self.board = Board(self.fleet)
        self.chronicle = Chronicle(self.fleet)
        self.recall = Recall(self.fleet)
