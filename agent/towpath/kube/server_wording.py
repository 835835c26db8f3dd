"""Takes the Go out of what the API server says about an object, so that the cause fits on a line."""

import re

_REWRITES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r" \((?:e\.g\. '[^']*',(?: +or '[^']*',)* )?regex used for validation is '[^']*'\)", ""),
        (r"failed to create typed patch object \([^()]*\): (?:\.|errors:\s*)?", ""),
        (r"failed to convert new object \([^()]*\) to proper version: unable to convert [^:]*: ", ""),
        (r'\w+ in version "[^"]*" cannot be handled as a \w+: ', ""),
        (
            r"json: cannot unmarshal (.+?) into Go struct field \w*\.(\S+) of type (\S+)",
            r"\2: expected \3, got \1",
        ),
        (r"&value\.valueUnstructured\{Value:([^{}]*)\}", r"\1"),
    )
]
_UNQUOTED = re.compile(r"(expected string, got (?:-?[\d.e+]+|true|false|number|bool))(?=$|\n)")


def plainly(message: str) -> str:
    for pattern, replacement in _REWRITES:
        message = pattern.sub(replacement, message)
    return _UNQUOTED.sub(r"\1; put it in quotes", message)
