"""The bases of the models that a coordinator keeps several of for each target of each rollout.

pydantic gives every model a set of the fields that were assigned, which takes as much room as the model and
slows each assignment. Nobody asks for it of these, so they share an empty one.
"""

from typing import TYPE_CHECKING, Any

from towpath.model.base import Model, Mutable

_NO_FIELDS: set[str] = set()


class Compact(Model):
    def model_post_init(self, _: Any, /) -> None:
        object.__setattr__(self, "__pydantic_fields_set__", _NO_FIELDS)


class CompactMutable(Mutable):
    def model_post_init(self, _: Any, /) -> None:
        object.__setattr__(self, "__pydantic_fields_set__", _NO_FIELDS)

    if not TYPE_CHECKING:
        __setattr__ = object.__setattr__
