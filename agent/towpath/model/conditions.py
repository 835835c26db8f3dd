"""CEL expressions on a live object, which they call `object`."""

import json
import re
from functools import cache, lru_cache
from typing import Any

from towpath.model.base import KubeObject
from towpath.model.errors import InputError, PermanentError

_ABSENT = ("Key not found in map", "Index error")


class ConditionError(PermanentError):
    """The expression cannot work on this object, as when it compares text with a number."""


class Condition:
    """A field that is absent or null is no error, because controllers fill in a status bit by bit."""

    def __init__(self, expression: str) -> None:
        self.expression = expression
        self._program = _compile(expression)

    def holds(self, kube_object: KubeObject) -> bool:
        """False if the answer depends on a field that is absent."""
        result = self._evaluate(kube_object)
        if not isinstance(result, bool | None):
            raise self._error(f"it gives {type(result).__name__}, not true or false")
        return bool(result)

    def text(self, kube_object: KubeObject) -> str:
        """Empty if the answer depends on a field that is absent."""
        result = self._evaluate(kube_object)
        if isinstance(result, str | None):
            return result or ""
        return json.dumps(result, default=str)

    def _evaluate(self, kube_object: KubeObject) -> object:
        try:
            result = self._program.eval(data={"object": _for_cel(kube_object)})
            value = result.plain_value()
        except RuntimeError as error:
            raise self._error(_cause(str(error))) from None
        if result.type().name() != "ERROR":
            return value
        if any(sign in value for sign in _ABSENT):
            return None
        raise self._error(_cause(value))

    def _error(self, cause: str) -> ConditionError:
        return ConditionError(f"cannot evaluate `{' '.join(self.expression.split())}`: {cause}")


@cache
def _environment() -> Any:
    # Tens of megabytes of shared libraries, which most commands never need.
    from cel_expr_python import cel
    from cel_expr_python.ext import ext_bindings, ext_optional, ext_strings

    return cel.NewEnv(
        variables={"object": cel.Type.DYN},
        extensions=[ext_bindings.ExtBindings(), ext_optional.ExtOptional(), ext_strings.ExtStrings()],
    )


@lru_cache(maxsize=512)
def _compile(expression: str) -> Any:
    try:
        return _environment().compile(expression)
    except RuntimeError as error:
        cause = re.sub(r"ERROR: <input>:(\d+):(\d+):", r"line \1, column \2:", _cause(str(error)))
        raise InputError(f"not valid CEL: {cause}") from None


def _cause(message: str) -> str:
    return re.sub(r"^[A-Z_]+: | \[[A-Z_]+\]$| \(in container ''\)", "", message.partition("\n")[0])


def _for_cel(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(key): _for_cel(item) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return [_for_cel(item) for item in value]
    # CEL refuses the whole object for one such number, in a message that quotes its neighbours.
    if isinstance(value, int) and not -(2**63) <= value < 2**63:
        return float(value)
    return value
