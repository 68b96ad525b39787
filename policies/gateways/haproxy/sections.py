"""An HAProxy config as sections of lines, each word with its place."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from gateaudit.core.nginx_config import Read, Span

_SECTIONS = [
    "global",
    "defaults",
    "frontend",
    "backend",
    "listen",
    "peers",
    "userlist",
    "resolvers",
    "cache",
    "program",
    "mailers",
    "ring",
    "http-errors",
    "log-forward",
    "fcgi-app",
    "crt-store",
    "traces",
    "acme",
]
_WORD = re.compile(r"""#.*|(?:\\.|"(?:[^"\\]|\\.)*"|'[^']*'|[^\s#])+""")


@dataclass(frozen=True, eq=False)
class Line:
    file: Path
    line: int
    words: tuple[str, ...]
    spans: tuple[Span, ...]

    def after(self, word: str) -> str | None:
        return self.words[self.words.index(word) + 1] if word in self.words[:-1] else None


@dataclass(eq=False)
class Section:
    kind: str
    name: str
    opening: Line
    lines: list[Line] = field(default_factory=list)

    def starting(self, *words: str) -> list[Line]:
        return [each for each in self.lines if each.words[: len(words)] == words]


def is_haproxy(text: str) -> bool:
    starts = r"(?:frontend|backend|listen)[ \t]+[\w.:-]+[^;{:\n]*$|global\s*$|stick-table\s+type"
    return bool(re.search(rf"(?m)^[ \t]*(?:{starts})", text)) and bool(
        re.search(
            r"(?m)^[ \t]*(?:bind|stick-table|http-request|default_backend|mode|server) [^;\n]*$",
            text,
        )
    )


def read_sections(paths: Sequence[Path], read: Read) -> list[Section]:
    sections: list[Section] = []
    for line in (each for path in paths for each in _lines(path, read(path))):
        if line.words[0] in _SECTIONS:
            sections.append(Section(line.words[0], "".join(line.words[1:2]), line))
            continue
        if not sections:
            sections.append(Section("frontend", "limit", line))
        sections[-1].lines.append(line)
    return sections


def _lines(path: Path, text: str) -> Iterator[Line]:
    for number, line in enumerate(re.finditer(r"[^\n]*\n?", text), 1):
        found = [e for e in _WORD.finditer(text, line.start(), line.end()) if e[0][0] != "#"]
        if found:
            yield Line(
                path, number, tuple(_plain(e[0]) for e in found), tuple(e.span() for e in found)
            )


def _plain(word: str) -> str:
    quoted = r"""\\([ #\\"'])|"((?:[^"\\]|\\.)*)"|'([^']*)'"""
    return re.sub(quoted, lambda each: "".join(filter(None, each.groups())), word)
