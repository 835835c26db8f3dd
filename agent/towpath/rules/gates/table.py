"""Which gates stand where."""

from collections.abc import Callable, Iterable

from towpath.model.rollout import Wait
from towpath.rules.gates.after import after
from towpath.rules.gates.annotations import annotations
from towpath.rules.gates.approval import approval
from towpath.rules.gates.depends_on import depends_on
from towpath.rules.gates.entry import Entry
from towpath.rules.gates.freeze import freeze
from towpath.rules.gates.recovery import recovery
from towpath.rules.gates.ref import ref
from towpath.rules.gates.soak import soak
from towpath.rules.gates.start import start, still_wanted
from towpath.rules.gates.trust import trust
from towpath.rules.gates.window import window

Gate = Callable[[Entry], Wait | None]

# Nothing of a release is fetched or rendered in an environment's clusters while one of these is shut.
ADMISSION: tuple[Gate, ...] = (ref, trust)
BEFORE_PREPARE: tuple[Gate, ...] = (*ADMISSION, after, start, recovery)
BEFORE_CATCH_UP: tuple[Gate, ...] = (still_wanted, recovery, freeze, window, depends_on)
BEFORE_START: tuple[Gate, ...] = (*BEFORE_PREPARE, annotations, approval, soak, freeze, window, depends_on)


def shut(gates: Iterable[Gate], entry: Entry) -> list[Wait]:
    return [wait for gate in gates if (wait := gate(entry))]


def shut_before_start(entry: Entry) -> list[Wait]:
    is_catch_up = entry.rollout is not None and entry.rollout.kind == "catch-up"
    return shut(BEFORE_CATCH_UP if is_catch_up else BEFORE_START, entry)
