"""When work that grows with a partition's state may be done again.

Taking a status costs the same at any size. Asking the rules what follows, and saving a checkpoint, do not.
So each gets a fixed share of the process's time, and the whole of a rollout costs in proportion to its size.
"""

import asyncio
import time
from collections.abc import Collection

TICK_SECONDS = 0.5
_NEGLIGIBLE_SECONDS = 0.002
_LONG_SECONDS = 0.02
# Each is how many times its own cost passes before the work is done again.
_BETWEEN_LOOKS = 5
_BETWEEN_TICKS = 10
_BETWEEN_CHECKPOINTS = 50
_BETWEEN_CHECKPOINTS_IN_A_LULL = 10
_LULL_SECONDS = 0.2
_SLICE_SECONDS = 0.2
# About as many as it takes to read an answer from a socket and send the next question.
_ROUNDS_OF_THE_LOOP = 8


class Pacing:
    """For all the partitions of one process. Times are those of `time.monotonic`."""

    def __init__(self) -> None:
        self._look_seconds: dict[str, float] = {}
        """By app, what it takes the rules to find that nothing follows."""
        self._next_turn = 0.0
        self._restless: set[str] = set()
        self._checkpoint_seconds: dict[int, float] = {}
        self._input_at = self._slice_began = 0.0
        self._pausing = asyncio.Lock()

    async def let_others_run(self) -> None:
        """Between pieces of work. Kafka takes the partitions from a process that is silent for seconds.

        The partitions pause one at a time, or each round of the loop would hold a piece of every one.
        """
        if time.monotonic() - self._slice_began > _SLICE_SECONDS:
            async with self._pausing:
                for _ in range(_ROUNDS_OF_THE_LOOP):
                    await asyncio.sleep(0)
                self._slice_began = time.monotonic()

    def note_input(self) -> None:
        self._input_at = time.monotonic()

    def take_turn(self, app: str) -> float:
        """When to look at an app that has had a status or a bulletin. Small ones do not wait."""
        if (seconds := self._look_seconds.get(app, 0)) <= _NEGLIGIBLE_SECONDS:
            return 0
        now = time.monotonic()
        # A request or a revision forestalls a turn, which must not stay in the queue and hold up later ones.
        turn = min(max(self._next_turn, now), now + _BETWEEN_LOOKS * sum(self._look_seconds.values()))
        self._next_turn = turn + _BETWEEN_LOOKS * seconds
        return turn

    def note_look(self, app: str, seconds: float | None, *, is_restless: bool) -> None:
        """`seconds` is None if something followed, which says nothing about the next look."""
        (self._restless.add if is_restless else self._restless.discard)(app)
        if seconds is not None:
            self._look_seconds[app] = seconds

    def may_have_grown(self, app: str, seconds: float) -> bool:
        """After a look that took so long, and from which something followed."""
        return self._look_seconds.get(app, 0) <= _NEGLIGIBLE_SECONDS and seconds > _LONG_SECONDS

    def forget(self, partition: int, apps: Collection[str]) -> None:
        self._checkpoint_seconds.pop(partition, None)
        for app in apps:
            self._restless.discard(app)
            self._look_seconds.pop(app, None)

    def next_tick(self) -> float:
        seconds = sum(self._look_seconds.get(app, 0) for app in self._restless)
        return time.monotonic() + max(TICK_SECONDS / 2, _BETWEEN_TICKS * seconds)

    def note_checkpoint(self, partition: int, seconds: float) -> None:
        self._checkpoint_seconds[partition] = seconds

    def next_checkpoint(self, last: float, *, in_a_lull: bool) -> float:
        seconds = sum(self._checkpoint_seconds.values())
        if in_a_lull:
            return max(self._input_at + _LULL_SECONDS, last + _BETWEEN_CHECKPOINTS_IN_A_LULL * seconds)
        return last + _BETWEEN_CHECKPOINTS * seconds
