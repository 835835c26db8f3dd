"""The bases of the models of which a coordinator or an agent keeps several for each target.

pydantic gives every model a set of the fields that were assigned, which takes as much room as the model and
slows each assignment. Nobody asks for it of these, so they share an empty one.
"""

from typing import TYPE_CHECKING, Any, Self

from towpath.model.base import Model, Mutable

_NO_FIELDS: set[str] = set()


class _SharingFields(Mutable):
    def model_post_init(self, _: Any, /) -> None:
        object.__setattr__(self, "__pydantic_fields_set__", _NO_FIELDS)

    def model_copy(self, **options: Any) -> Self:
        copied = super().model_copy(**options)
        copied.model_post_init(None)
        return copied


class Compact(_SharingFields, Model):
    pass


class CompactMutable(_SharingFields):
    if not TYPE_CHECKING:
        __setattr__ = object.__setattr__
