"""What `towpath rollback --local` asks of the agent. It travels in the hold of the target's namespace."""

from collections.abc import Mapping
from datetime import datetime

import structlog
from pydantic import Field, ValidationError

from towpath.agent.site import Address
from towpath.model.base import Duration, Model, Name, Version

_PREFIX = "rollback."


class LocalRequest(Model):
    id: int = Field(gt=0)
    """Random. The agent carries out each once."""
    app: Name
    environment: Name
    to: Version
    by: str = Field(max_length=500)
    reason: str = Field(default="", max_length=2000)
    at: datetime
    timeout: Duration

    @property
    def as_entry(self) -> dict[str, str]:
        return {f"{_PREFIX}{self.app}.{self.environment}": self.model_dump_json()}


def requests_in(holds: Mapping[str, Mapping[str, str]]) -> dict[Address, LocalRequest]:
    """Takes the data of each namespace's hold."""
    found = {}
    for namespace, data in holds.items():
        for key in (key for key in data if key.startswith(_PREFIX)):
            try:
                request = LocalRequest.model_validate_json(data[key])
            except ValidationError:
                structlog.get_logger().warning("a hold has a malformed entry", namespace=namespace, key=key)
            else:
                found[Address(request.app, request.environment, namespace, "target")] = request
    return found
