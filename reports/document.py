"""A report as headings, lines and tables, which can be written as plain text or as Markdown."""

import re
import textwrap
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any

from gateaudit.reports.escaping import markdown, printable
from gateaudit.reports.wording import shortened

WIDTH = 100
"""Prose is wrapped to this. Tables and single words are never broken."""

_SCREEN_LINES = 38
"""A terminal of 40 lines also has the prompt, and may have a note."""

_LEAST_NAME = 20

_COLOURS = {
    "error": 31,
    "fail": 31,
    "warning": 33,
    "not_checked": 33,
    "info": 36,
    "pass": 32,
}


@dataclass(frozen=True)
class Heading:
    text: str


@dataclass(frozen=True)
class Item:
    """A line with a label that stands out, and lines that belong to it."""

    label: str
    text: str
    details: Sequence[str] = ()
    command: str = ""
    """For a shell, already quoted."""
    stands_for: Sequence[str] = ()
    """The longer texts that it sums up."""


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[Any]]
    right: Collection[int] = ()
    """The columns of text that line up as numbers do, such as sizes."""

    @staticmethod
    def of(rows: Iterable[Mapping[str, Any]], **columns: str) -> "Table":
        """`columns` maps each key of the rows to its heading."""
        return Table(list(columns.values()), [[row[key] for key in columns] for row in rows])

    def narrowed(self) -> "Table":
        """With the names in its first column shortened, so that its lines fit."""
        columns = list(zip(self.header, *self.rows, strict=True))[1:]
        taken = 2 + sum(2 + max(len(printable(cell(e))) for e in column) for column in columns)
        room = max(WIDTH - taken, _LEAST_NAME)
        return replace(self, rows=[[shortened(name, room), *rest] for name, *rest in self.rows])


@dataclass(frozen=True)
class Code:
    text: str


Block = Heading | Item | Table | Code | str
Document = Iterable[Block]


class Percent(float):
    """A share that is shown as a percentage, and never rounded to all or nothing."""

    def __str__(self) -> str:
        digits = 2 if 0 < self < 0.01 or 0.99 < self < 1 else 1
        shown = min(max(self, 0.0001), 0.9999) if 0 < self < 1 else self
        return f"{shown * 100:.{digits}f}%"


def cell(value: Any) -> str:
    if value is None:
        return "-"
    if isinstance(value, datetime):
        return f"{value.astimezone(UTC):%Y-%m-%d %H:%M:%S}"
    if isinstance(value, bool | Percent):
        return str(value).lower()
    if isinstance(value, int):
        return f"{value:,}"
    return f"{value:,.1f}" if isinstance(value, float) else str(value)


def change(now: float | None, before: float | None) -> str | None:
    if now is None or before is None:
        return None
    return f"{now / before - 1:+.0%}" if before else f"{now:+,.0f}"


def counted(count: int, noun: str) -> str:
    plural = "es" if noun.endswith(("ss", "us")) else "s"
    return f"{count:,} {noun}{'' if count == 1 else plural}"


def _is_numeric(table: Table) -> list[bool]:
    return [
        i in table.right
        or any(
            isinstance(row[i], int | float) and not isinstance(row[i], bool) for row in table.rows
        )
        for i in range(len(table.header))
    ]


def _wrapped(text: str, indent: str, further: str) -> list[str]:
    if len(line := indent + printable(text)) <= WIDTH:
        return [line]
    return textwrap.wrap(
        line, WIDTH, subsequent_indent=further, break_long_words=False, break_on_hyphens=False
    )


def _command_lines(command: str) -> list[str]:
    """Broken only between options, and so that a shell joins the lines again."""
    lines: list[str] = []
    for part in re.findall(r"""(?:'[^']*'|"[^"]*"|\S| (?!--))+""", printable(command)):
        if lines and len(f"{lines[-1]} {part} \\") <= WIDTH:
            lines[-1] += f" {part}"
        else:
            lines.append(" " * (8 if lines else 6) + part)
    return [*(f"{each} \\" for each in lines[:-1]), *lines[-1:]]


def to_text(document: Document, *, colour: bool = False) -> str:
    def painted(text: str, code: int | None = None) -> str:
        code = code or _COLOURS.get(text.strip().lower())
        return f"\x1b[{code}m{text}\x1b[0m" if colour and code else text

    def table_lines(table: Table) -> Iterator[str]:
        rows = [[printable(cell(each)) for each in row] for row in (table.header, *table.rows)]
        widths, numeric = (
            [max(map(len, each)) for each in zip(*rows, strict=True)],
            _is_numeric(table),
        )
        for position, row in enumerate(rows):
            columns = zip(row, widths, numeric, strict=True)
            cells = [
                text.rjust(width) if right else text.ljust(width) for text, width, right in columns
            ]
            yield (
                "  " + "  ".join(painted(each, None if position else 2) for each in cells).rstrip()
            )

    lines: list[str] = []
    for block in document:
        if isinstance(block, Heading):
            lines += ["", *(painted(each, 1) for each in _wrapped(block.text, "", ""))]
        elif isinstance(block, Item):
            label = printable(block.label)
            first, *rest = _wrapped(f"{label} {block.text}", "  ", "    ")
            lines += [first.replace(label, painted(label), 1), *rest]
            lines += [line for e in block.details for line in _wrapped(e, " " * 6, " " * 8)]
            lines += _command_lines(block.command)
        elif isinstance(block, Table):
            lines += table_lines(block) if block.rows else []
        elif isinstance(block, Code):
            lines += [f"  {printable(each)}" for each in block.text.splitlines()]
        else:
            lines += _wrapped(block, "", "  ")
    return "\n".join(lines).strip("\n") + "\n"


def first_to_fit(documents: Iterable[Document]) -> list[Block]:
    """Of ever shorter forms of a report, the first that fits a screen, or else the last."""
    blocks: list[Block] = []
    for document in documents:
        if to_text(blocks := list(document)).count("\n") <= _SCREEN_LINES:
            break
    return blocks


def to_markdown(document: Document) -> str:
    def row(cells: Iterable[Any]) -> str:
        return "| " + " | ".join(markdown(cell(each)) for each in cells) + " |"

    parts = []
    for block in document:
        if isinstance(block, Heading):
            parts.append(f"### {markdown(block.text)}")
        elif isinstance(block, Item):
            details = "".join(f"\n  - {markdown(each)}" for each in block.details)
            label = "" if block.label in ("", "-") else f"**{markdown(block.label)}** "
            # An indented block is code that nothing inside it can end.
            command = f"\n\n      {printable(block.command)}" if block.command else ""
            parts.append(f"- {label}{markdown(block.text)}{details}{command}")
        elif isinstance(block, Table) and block.rows:
            rule = "|" + "|".join("---:" if right else "---" for right in _is_numeric(block)) + "|"
            parts.append("\n".join([row(block.header), rule, *map(row, block.rows)]))
        elif isinstance(block, Code):
            lines = (printable(each).replace("`", "'") for each in block.text.splitlines())
            parts.append("\n".join(["```yaml", *lines, "```"]))
        elif isinstance(block, str) and block:
            parts.append(markdown(block))
    return "\n\n".join(parts) + "\n"
