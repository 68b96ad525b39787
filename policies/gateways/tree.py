"""A config in YAML or JSON, in which each value knows where it is written."""

import itertools
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import yaml

from gateaudit.core.errors import PolicyError
from gateaudit.core.nginx_config import Span
from gateaudit.core.units import MAX_COUNT
from gateaudit.core.yaml_document import NULLS, composed
from gateaudit.policies.gateways.imported import Edit, UnenforceableError
from gateaudit.policies.gateways.values import InexpressibleError

Pair = Callable[[str, str], str]
"""The text of a new key and its value, to go before a mapping's first key."""


def plain_key(key: str) -> str:
    """Envoy takes `max_tokens` and `maxTokens`, and Traefik any letter case."""
    return key.lower().replace("_", "")


@dataclass(eq=False)
class Node:
    """A missing value is a node too, and false."""

    file: Path
    line: int
    text: str = ""
    span: Span | None = None
    """Of a value inside its quotes. For a mapping, where a new key can go."""
    items: list["Node"] = field(default_factory=list)
    pairs: dict[str, "Node"] = field(default_factory=dict)
    key_span: Span | None = None
    pair: Pair | None = None
    is_bare: bool = False
    """A number without quotes, in a syntax that needs them for a text."""

    def __bool__(self) -> bool:
        return bool(self.text or self.items or self.pairs or self.pair)

    def __getitem__(self, key: str) -> "Node":
        found = (each for name, each in self.pairs.items() if plain_key(name) == plain_key(key))
        return self.pairs[key] if key in self.pairs else next(found, Node(self.file, self.line))

    def __contains__(self, key: str) -> bool:
        return plain_key(key) in map(plain_key, self.pairs)

    @property
    def texts(self) -> list[str]:
        """Of a list, or of a text with commas."""
        own = [each.text for each in self.items] or self.text.split(",")
        return [each.strip() for each in own if each.strip()]

    def flag(self, *, default: bool = False) -> bool:
        return self.text.lower() in ("true", "yes", "on") if self.text else default

    def count(self, key: str, default: int | None = None) -> int:
        text = self[key].text or str(default)
        if not re.fullmatch(r"\d{1,10}(?:\.0*)?", text) or float(text) > MAX_COUNT:
            raise InexpressibleError(f"`{key}` as no plain number up to {MAX_COUNT:,}")
        return int(float(text))

    def walk(self) -> Iterator["Node"]:
        """Each once, however often an alias repeats it."""
        waiting, seen = [self], set[Node]()
        while waiting:
            if (node := waiting.pop()) not in seen:
                seen.add(node)
                yield node
                waiting += reversed([*node.items, *node.pairs.values()])

    def becomes(self, text: object) -> Edit:
        if self.span is None:
            raise UnenforceableError(
                f"{self.file}:{self.line} is written in a form that cannot be edited"
            )
        needs_quotes = self.is_bare and not str(text).isdecimal()
        return Edit(self.file, self.span, f'"{text}"' if needs_quotes else str(text))

    def having(
        self, values: Mapping[str, object], defaults: Mapping[str, object]
    ) -> Iterator[Edit]:
        """Sets keys of a mapping. One that it lacks is added unless it has its default."""
        yield from (self[key].becomes(value) for key, value in values.items() if self[key])
        new = {
            key: own for key, own in values.items() if not self[key] and own != defaults.get(key)
        }
        if self.pair and not any(key in self for key in new):
            yield self.becomes("".join(self.pair(key, str(own)) for key, own in new.items()))
        elif new:
            raise UnenforceableError(
                f"write `{next(iter(new))}` out at {self.file}:{self.line} first"
            )


def yaml_documents(path: Path, text: str) -> list[Node]:
    """Those of the file, and those that a Kubernetes ConfigMap in it holds."""
    # YAML's parser takes no half of a character, which JSON's escapes for emoji are.
    text = re.sub(r"(?i)(?<=\\u)d[89a-f]\w\w", "fffd", re.sub(r"[\ud800-\udfff]", "\ufffd", text))
    documents = _Converter(path, text).documents(text)
    for holder in [each for each in documents if each["kind"].text == "ConfigMap"]:
        for name, each in holder["data"].pairs.items():
            if name.endswith((".yaml", ".yml", ".json")) and each.span and "\n" in each.text:
                # Read where it stands, so that its lines and columns are the file's.
                start = text.index("\n", each.span[0])
                inner = "\n" * text.count("\n", 0, start) + text[start : each.span[1]]
                documents += _Converter(path, text).documents(inner)
    return documents


class _Converter:
    def __init__(self, path: Path, text: str) -> None:
        self._path, self._text, self._done = path, text, dict[int, Node]()
        breaks = re.finditer(r"\r\n|[\n\r\x85\u2028\u2029]", text)
        self._starts = [0, *(each.end() for each in breaks), len(text)]

    def documents(self, text: str) -> list[Node]:
        roots = composed(text, str(self._path), PolicyError)
        return list(map(self._node, roots))

    def _offset(self, mark: yaml.Mark) -> int:
        return self._starts[mark.line] + mark.column

    def _span(self, node: yaml.ScalarNode) -> Span | None:
        start, end = self._offset(node.start_mark), self._offset(node.end_mark)
        if node.style in ("|", ">"):
            return start, end
        end -= bool(node.style)
        return (end - len(node.value), end) if self._text.endswith(node.value, 0, end) else None

    def _node(self, source: yaml.Node) -> Node:
        if id(source) in self._done:
            return self._done[id(source)]
        node = Node(self._path, source.start_mark.line + 1)
        # Until it is whole, an alias from within finds nothing.
        self._done[id(source)] = Node(node.file, node.line)
        if isinstance(source, yaml.ScalarNode) and (source.style or source.value not in NULLS):
            node.text, node.span = source.value, self._span(source)
        elif isinstance(source, yaml.SequenceNode):
            node.items = list(map(self._node, source.value))
        elif isinstance(source, yaml.MappingNode):
            self._fill(node, source)
        self._done[id(source)] = node
        return node

    def _fill(self, node: Node, source: yaml.MappingNode) -> None:
        pairs = [(key, value) for key, value in source.value if isinstance(key, yaml.ScalarNode)]
        for key, value in pairs:
            own = self._node(value)
            if key.value == "<<":
                merged = itertools.chain(*(each.pairs.items() for each in own.items[::-1] or [own]))
                node.pairs = dict(merged) | node.pairs
            else:
                node.pairs[key.value] = own
                own.key_span = own.key_span or self._span(key)
                own.is_bare = key.style == '"' and own.text.isdecimal() and not value.style
        if pairs:
            first = pairs[0][0]
            start, is_json = self._offset(first.start_mark), first.style == '"'
            starts_line = not self._text[start - first.start_mark.column : start].strip(" \t-")
            gap = "\n" + " " * first.start_mark.column if starts_line else " "
            end = "," * bool(source.flow_style) + gap

            def pair(key: str, value: str) -> str:
                shown = value if value.isdecimal() or not is_json else f'"{value}"'
                return f'"{key}": {shown}{end}' if is_json else f"{key}: {shown}{end}"

            node.span, node.pair = (start, start), pair
