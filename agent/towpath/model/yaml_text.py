"""The one YAML and JSON reader, for documents, settings, manifests and values."""

import codecs
import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import yaml

from towpath.model.errors import InputError
from towpath.model.scalars import Scalar, kubernetes_scalar

FieldPath = tuple[str | int, ...]

MAX_DEPTH = 150
MAX_ALIASED_NODES = 200_000

_Parser = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_TEXT_TAGS = ("!", "tag:yaml.org,2002:str")
_NOT_RAW_IN_YAML = re.compile(r"[\x7f-\x9f\u2028\u2029\ud800-\udfff\ufeff\ufffe\uffff]")
_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


@dataclass
class YamlDocument:
    file: str
    line: int
    data: Any = None
    lines: dict[FieldPath, int] = field(default_factory=dict)

    def place(self, path: FieldPath = ()) -> str:
        """`file:line` of a field, or of its nearest parent that was written."""
        while path and path not in self.lines:
            path = path[:-1]
        return f"{self.file}:{self.lines.get(path, self.line)}"


def decode_text(content: bytes, file: str) -> str:
    encoding = next((name for mark, name in _BYTE_ORDER_MARKS if content.startswith(mark)), "utf-8-sig")
    try:
        return content.decode(encoding)
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InputError(f"{file}:{line}: not valid text; save the file as UTF-8") from None


def as_utf8(content: bytes) -> bytes:
    """For programs that know no byte order mark. What is not text stays as it is."""
    try:
        return decode_text(content, "").encode()
    except InputError:
        return content


def write_yaml(data: Any) -> bytes:
    """JSON, in which no text can pass for another type, with only the escapes that YAML has too."""
    text = json.dumps(data, ensure_ascii=False)
    return _NOT_RAW_IN_YAML.sub(lambda found: f"\\u{ord(found[0]):04x}", text).encode()


def read_yaml(
    content: bytes,
    file: str,
    resolve: Callable[[str], Scalar] = kubernetes_scalar,
    *,
    with_lines: bool = False,
) -> list[YamlDocument]:
    """Every document that is not empty. `resolve` gives unquoted scalars their type."""
    events = yaml.parse(decode_text(content, file), Loader=_Parser)
    documents = []
    try:
        for event in events:
            if isinstance(event, yaml.NodeEvent):
                document = YamlDocument(file, _line(event))
                document.data = _Builder(events, document, resolve, with_lines).node(event, ())
                documents.append(document)
    except yaml.MarkedYAMLError as error:
        # The library's own text quotes the line, which may hold a secret.
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InputError(
            f"{file}:{line}: not valid YAML: {error.problem} {error.context or ''}".strip()
        ) from None
    except yaml.YAMLError:
        raise InputError(f"{file}: not valid YAML: it holds control characters; save it as UTF-8") from None
    return [document for document in documents if document.data is not None]


def _line(event: yaml.Event) -> int:
    return int(event.start_mark.line) + 1 if event.start_mark else 1


class _Builder:
    def __init__(
        self,
        events: Iterator[Any],
        document: YamlDocument,
        resolve: Callable[[str], Scalar],
        with_lines: bool,
    ) -> None:
        self._events = events
        self._document = document
        self._resolve = resolve
        self._with_lines = with_lines
        self._anchors: dict[str, Any] = {}
        self._aliased_nodes = 0

    def node(self, event: Any, path: FieldPath) -> Any:
        if len(path) > MAX_DEPTH:
            raise self._error(event, f"nested more than {MAX_DEPTH} levels deep")
        value: Any
        if isinstance(event, yaml.ScalarEvent):
            is_text = event.tag in _TEXT_TAGS or (event.tag is None and event.style)
            value = event.value if is_text else self._resolve(event.value)
        elif isinstance(event, yaml.MappingStartEvent):
            value = self._mapping(path)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = self._sequence(path)
        elif event.anchor in self._anchors:
            return self._copy(self._anchors[event.anchor], event, len(path))
        else:
            raise self._error(event, f"*{event.anchor} refers to no finished anchor above it")
        if event.anchor:
            self._anchors[event.anchor] = value
        return value

    def _sequence(self, path: FieldPath) -> list[Any]:
        items: list[Any] = []
        while not isinstance(event := next(self._events), yaml.SequenceEndEvent):
            if self._with_lines:
                self._document.lines[(*path, len(items))] = _line(event)
            items.append(self.node(event, (*path, len(items))))
        return items

    def _mapping(self, path: FieldPath) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        while not isinstance(event := next(self._events), yaml.MappingEndEvent):
            key = self._key(event, path)
            value = self.node(next(self._events), (*path, key))
            if key == "<<" and not getattr(event, "style", None):
                for merged in value if isinstance(value, list) else [value]:
                    if not isinstance(merged, dict):
                        raise self._error(event, "<< can only merge mappings")
                    mapping = merged | mapping
                continue
            if self._with_lines:
                if (*path, key) in self._document.lines:
                    raise self._error(event, f"{key} is also set on line {self._document.lines[*path, key]}")
                self._document.lines[*path, key] = _line(event)
            mapping[key] = value
        return mapping

    def _key(self, event: Any, path: FieldPath) -> str:
        key = self.node(event, (*path, "?"))
        if key is None or isinstance(key, dict | list):
            raise self._error(event, "a key must be text; quote values that start with {{")
        return str(key).lower() if isinstance(key, bool) else str(key)

    def _copy(self, value: Any, event: Any, depth: int) -> Any:
        """Aliases become copies, so that changing one object never changes another."""
        self._aliased_nodes += 1
        if self._aliased_nodes > MAX_ALIASED_NODES or depth > MAX_DEPTH:
            raise self._error(
                event, f"aliases expand beyond {MAX_ALIASED_NODES} values or {MAX_DEPTH} levels"
            )
        if isinstance(value, dict):
            return {key: self._copy(item, event, depth + 1) for key, item in value.items()}
        if isinstance(value, list):
            return [self._copy(item, event, depth + 1) for item in value]
        return value

    def _error(self, event: yaml.Event, cause: str) -> InputError:
        return InputError(f"{self._document.file}:{_line(event)}: {cause}")
