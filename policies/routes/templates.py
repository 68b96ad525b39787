"""Finding the path template that a path belongs to, among thousands."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from gateaudit.store.urls import resolved_pattern

PARAMETER = re.compile(r"\{[^{}/]*\}")

Found = TypeVar("Found")


@dataclass
class _Node(Generic[Found]):
    literal: dict[str, "_Node[Found]"] = field(default_factory=dict)
    mixed: dict[str, "_Node[Found]"] = field(default_factory=dict)
    """By a regular expression, for segments such as `{name}.json`."""
    parameter: "_Node[Found] | None" = None
    ending: list[Found] = field(default_factory=list)
    greedy: list[Found] = field(default_factory=list)
    """Templates whose last parameter takes the rest of the path, as `{proxy+}` does."""


class Templates(Generic[Found]):
    def __init__(self) -> None:
        self._root: _Node[Found] = _Node()
        self.literals: set[str] = set()
        self.mixed: dict[str, str] = {}
        """For each regular expression, the segment that it was made from."""

    def add(self, template: str, found: Found) -> None:
        node = self._root
        for segment in segments_of(resolved_pattern(template)):
            if re.fullmatch(r"\{[^{}]*[+*]\}", segment):
                node.greedy.append(found)
                return
            if PARAMETER.fullmatch(segment):
                node.parameter = node = node.parameter or _Node()
            elif PARAMETER.search(segment):
                pattern = ".+".join(map(re.escape, PARAMETER.split(segment)))
                self.mixed[pattern] = segment
                node = node.mixed.setdefault(pattern, _Node())
            else:
                self.literals.add(segment)
                node = node.literal.setdefault(segment, _Node())
        node.ending.append(found)

    def matches(self, path: str) -> Iterator[Found]:
        """The most literal first."""
        return _matches(self._root, segments_of(path))


def _matches(node: _Node[Found], segments: Sequence[str]) -> Iterator[Found]:
    if not segments:
        yield from node.ending
        return
    first, rest = segments[0], segments[1:]
    longest_first = sorted(node.mixed, key=len, reverse=True)
    mixed = (node.mixed[each] for each in longest_first if re.fullmatch(each, first))
    for child in filter(None, (node.literal.get(first), *mixed, node.parameter)):
        yield from _matches(child, rest)
    yield from node.greedy


def segments_of(path: str) -> list[str]:
    """A slash at the end makes no difference."""
    return [each for each in path.split("/") if each]
