"""Which gates stand where. A gate is the function of its name, in the module of its name."""

import importlib
from collections.abc import Callable, Iterable

from towpath.model.rollout import Wait
from towpath.rules.gates.entry import Entry

Gate = Callable[[Entry], Wait | None]


def _gates(*names: str) -> tuple[Gate, ...]:
    return tuple(getattr(importlib.import_module(f"{__package__}.{name}"), name) for name in names)


# Nothing of a release is fetched or rendered in an environment's clusters while one of these is shut.
ADMISSION = _gates("ref", "trust")
BEFORE_PREPARE = ADMISSION + _gates("after", "start", "recovery")
BEFORE_START = BEFORE_PREPARE + _gates("annotations", "approval", "soak", "freeze", "window", "depends_on")
BEFORE_CATCH_UP = _gates("still_wanted", "recovery", "freeze", "window", "depends_on")


def shut(gates: Iterable[Gate], entry: Entry) -> list[Wait]:
    return [wait for gate in gates if (wait := gate(entry))]


def shut_before_start(entry: Entry) -> list[Wait]:
    is_catch_up = entry.rollout is not None and entry.rollout.kind == "catch-up"
    return shut(BEFORE_CATCH_UP if is_catch_up else BEFORE_START, entry)
