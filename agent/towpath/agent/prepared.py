"""The result of a prepare, and where it waits for its apply."""

import contextlib
import os
import tempfile
from pathlib import Path

import structlog
from pydantic import Field

from towpath.agent.steps.interface import ReadyStep
from towpath.kube.delivery import Delivery
from towpath.model.base import Model, canonical_json, content_hash
from towpath.model.promotion import Promotion, Stage
from towpath.model.status import Change, Preparation


class Memo(Model):
    """Travels in a Delivery, so that a stored one can be run with no other help."""

    steps: list[ReadyStep]
    preparation: Preparation
    generated: dict[str, dict[str, str]] = Field(default_factory=dict)


class Prepared(Model):
    preparation: Preparation
    changes: list[Change]
    deliveries: dict[Stage, Delivery]


class PreparedCache:
    """Files that hold secrets. Any of them may be missing or broken, which only costs another prepare."""

    def __init__(self, folder: Path, most_bytes: int) -> None:
        self._folder = folder
        self._most_bytes = most_bytes

    def answer_to(self, order: Promotion) -> Prepared | None:
        return self._read(f"{_order_key(order)}.*.json")

    def render_of(self, order: Promotion, render: str) -> Prepared | None:
        return self._read(f"*.{_render_key(order, render)}.json")

    def keep(self, order: Promotion, prepared: Prepared) -> None:
        name = f"{_order_key(order)}.{_render_key(order, prepared.preparation.render)}.json"
        try:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            descriptor, partial = tempfile.mkstemp(dir=self._folder)
            with os.fdopen(descriptor, "w", encoding="utf-8") as file:
                file.write(prepared.model_dump_json())
            Path(partial).replace(self._folder / name)
            self._shrink(sparing=name)
        except OSError as error:
            structlog.get_logger().warning("cannot keep a prepared render", cause=str(error))

    def _read(self, pattern: str) -> Prepared | None:
        for file in self._folder.glob(pattern):
            with contextlib.suppress(OSError, ValueError):
                prepared = Prepared.model_validate_json(file.read_bytes())
                os.utime(file)
                return prepared
        return None

    def _shrink(self, sparing: str) -> None:
        files = []
        for file in self._folder.iterdir():
            with contextlib.suppress(FileNotFoundError):
                files.append((file.stat(), file))
        total = 0
        for stat, file in sorted(files, key=lambda entry: -entry[0].st_mtime_ns):
            total += stat.st_size
            if total > self._most_bytes and file.name != sparing:
                file.unlink(missing_ok=True)


def _order_key(order: Promotion) -> str:
    """Of the whole order, because a reinstalled coordinator gives out the same ids again."""
    return content_hash(canonical_json(order.to_json()))[:32]


def _render_key(order: Promotion, render: str) -> str:
    release = order.release
    parts = [
        release.app,
        release.version,
        release.at.isoformat(),
        order.environment,
        order.target.name,
        render,
    ]
    return content_hash(canonical_json(parts))[:32]
