"""Adding and removing directives in the way that the lines around them are laid out."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from gateaudit.core.nginx_config import Directive
from gateaudit.policies.gateways.imported import Edit

_REST_OF_LINE = re.compile(r"[ \t]*(?:#[^\r\n]*)?(?=\r?\n|\Z)")


@dataclass(frozen=True)
class Layout:
    texts: Callable[[Path], str]

    def word(self, line: Directive, position: int) -> str:
        return self.texts(line.file)[slice(*line.spans[position])]

    def before(self, line: Directive, lines: Sequence[str]) -> Edit:
        start, indent = line.spans[0][0], self._indent(line)
        gap = " " if indent is None else f"\n{indent}"
        return Edit(line.file, (start, start), "".join(each + gap for each in lines))

    def after(self, line: Directive, lines: Sequence[str]) -> Edit:
        return self._behind(line, lines, self._indent(line))

    def inside(self, block: Directive, lines: Sequence[str]) -> Edit:
        inner = (self._indent(each) for each in block.block if each.file == block.file)
        return self._behind(block, lines, next(inner, f"{self._indent(block) or ''}    "))

    def without(self, line: Directive) -> Edit:
        text, start, end = self.texts(line.file), line.spans[0][0], line.spans[-1][1]
        indent, rest = self._indent(line), re.compile(r"[ \t]*(\r?\n)?").match(text, end)
        assert rest
        if indent is not None and rest[1]:
            return Edit(line.file, (start - len(indent), rest.end()), "")
        return Edit(line.file, (start, rest.start(1) if rest[1] else rest.end()), "")

    def _behind(self, line: Directive, lines: Sequence[str], indent: str | None) -> Edit:
        end = line.spans[-1][1]
        rest = _REST_OF_LINE.match(self.texts(line.file), end)
        if rest and indent is not None:
            return Edit(line.file, (rest.end(),) * 2, "".join(f"\n{indent}{e}" for e in lines))
        return Edit(line.file, (end, end), "".join(f" {each}" for each in lines))

    def _indent(self, line: Directive) -> str | None:
        """None if something else comes first on its line."""
        text, start = self.texts(line.file), line.spans[0][0]
        before = text[text.rfind("\n", 0, start) + 1 : start]
        return None if before.strip() else before
