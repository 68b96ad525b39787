"""Text formats, written as nginx writes them: `$remote_addr - $remote_user [$time_local] ...`.

A template compiles twice: to string splitting, which is four times quicker, and to a regular
expression for the lines that splitting cannot be sure of.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc

from gateaudit.core.errors import InputError
from gateaudit.core.sql import (
    FALSE,
    Database,
    Sql,
    all_of,
    call,
    case,
    concat,
    first_of,
    list_of,
    null,
)
from gateaudit.ingest.formats.definition import Definition
from gateaudit.ingest.parse.reader import TEXT, Scan

_VARIABLE = re.compile(r"\$(?:\{(\w+)\}|(\w+))")
_MORE = " ..."
_QUOTED = r'(?:[^"\\]|\\.)*'
_EXTRA_FIELDS = rf'(?: (?:[^"\\]|\\.|"{_QUOTED}")*)?'
_LIST = r"[^ ,]*(?:(?:, ?| : )[^ ,]+)*"
_PATTERNS = {
    r"(start_)?time_local": r"\d\d?/\w{3}/\d{4}:\d\d:\d\d:\d\d(?:\.\d+)?(?: [+-]\d{4})?",
    r"status": r"\d{1,3}|-",
    r"(body_)?bytes_sent|request_length|(request|response)_bytes|duration_us": r"-?\d+|-",
    r"request_time|duration_ms|duration_s|msec": r"[\d.]+|-",
    r"remote_addr|http_x_forwarded_for|proxy_add_x_forwarded_for|upstream_\w+": _LIST,
    r"ident": r"[^ ]+",
    r"remote_user": r"[^\[]*?",
    r"uri": r"[^? ]*",
    r"http_authorization": r"(?:[A-Za-z]+ )??[^ ]*",
    r"request|(start|end)_time|(sent_)?http_\w+|\w+_(body|headers)": r".*?",
}
_MAY_HOLD_SPACES = r"upstream_|(sent_)?http_|proxy_add_|remote_|request$|\w+_(body|headers)"
# In order of preference. Quotes and brackets come first, as they fence values with spaces.
_SEPARATORS = '"\t|{}[] ,;/:<>='


@dataclass(frozen=True)
class Template:
    text: str
    patterns: tuple[tuple[str, str], ...] = ()
    escaped: bool = True

    @cached_property
    def pieces(self) -> list[str]:
        """Literals and variable names in turn, starting and ending with a literal."""
        parts = _VARIABLE.split(self.text.removesuffix(_MORE))
        return [each for each in parts if each is not None]

    @property
    def names(self) -> list[str]:
        return self.pieces[1::2]

    def regex(self, *, extra_fields: bool, groups: Sequence[str] = ()) -> str:
        parts = [re.escape(self.pieces[0])]
        for position in range(1, len(self.pieces), 2):
            before, name, after = self.pieces[position - 1 : position + 2]
            captured = name in groups and name not in self.pieces[1:position:2]
            pattern = self._pattern(name, before, after)
            parts += [f"({'' if captured else '?:'}{pattern})", re.escape(after)]
        tail = _EXTRA_FIELDS if extra_fields or self.text.endswith(_MORE) else r"\s*"
        return "^" + "".join(parts) + tail + "$"

    def _pattern(self, name: str, before: str, after: str) -> str:
        if before.endswith('"') and after.startswith('"'):
            if not self.escaped:
                return ".*?"
            # Several gateways leave quotes in the agent unescaped. A bracket is not allowed
            # there, since it would start the time of a second record written into a torn line.
            return rf"{_QUOTED}|[^\[]*?" if name.endswith("agent") else _QUOTED
        if own := dict(self.patterns).get(name):
            return own
        for names, pattern in _PATTERNS.items():
            if re.fullmatch(names, name):
                return pattern
        stop = after[:1] or " "
        return f"[^{re.escape(stop)}]*" if not stop.isalnum() else "[^ ]*?"


def templates_of(definition: Definition) -> list[Template]:
    patterns = tuple(definition.patterns.items())
    found = [Template(each, patterns, definition.escape != "none") for each in definition.templates]
    if not all(each.names for each in found):
        raise InputError(f"{definition.name} has no variables such as $status")
    return found


@dataclass(frozen=True)
class TemplateReader:
    template: Template
    by_splitting: bool = False

    def scan(self, database: Database, texts: pa.Array, definition: Definition) -> Scan:
        return _TemplateScan(texts, self)


class _TemplateScan(Scan):
    def __init__(self, texts: pa.Array, reader: TemplateReader) -> None:
        super().__init__(texts, list(dict.fromkeys(reader.template.names)))
        self._reader = reader

    def bind(self, names: Sequence[str]) -> tuple[Sql, list[Sql]]:
        template = self._reader.template
        if self._reader.by_splitting:
            splitter = _Splitter()
            splitter.split(TEXT, template.pieces, last=True)
            checks, values = splitter.checks, splitter.values
        else:
            groups = [each for each in self.names if each in names] or self.names[:1]
            regex = template.regex(extra_fields=True, groups=groups)
            keys = [f"g{position}" for position in range(len(groups))]
            found = call("regexp_extract", TEXT, regex, list_of(keys)).shared()
            checks = [TEXT.matches(regex)]
            values = {name: found.item(key) for name, key in zip(groups, keys, strict=True)}
        wanted = [values.get(name, null("VARCHAR")) for name in names]
        if template.escaped and _has_backslash(self.texts):
            wanted = [unescaped(each.shared()).cast("VARCHAR") for each in wanted]
            checks += [~TEXT.contains('\\"')] if self._reader.by_splitting else []
        return all_of(checks), wanted


def _has_backslash(texts: pa.Array) -> bool:
    # One search of the whole buffer is far quicker than a search of each line.
    whole = pa.Array.from_buffers(pa.uint8(), texts.buffers()[2].size, [None, texts.buffers()[2]])
    return bool(pc.any(pc.equal(whole, pa.scalar(ord("\\"), pa.uint8()))).as_py())


def unescaped(value: Sql) -> Sql:
    """Undoes JSON escaping, or else nginx's and Apache's, which write bytes as `\\xHH`."""
    as_bytes = value
    for escape, code in zip('\\"bnrtv', ("5C", "22", "08", "0A", "0D", "09", "0B"), strict=True):
        as_bytes = as_bytes.replace(f"\\{escape}", f"\\x{code}")
    quoted = concat('"', value, '"')
    return case(
        [
            (~value.contains("\\"), value),
            (call("json_valid", quoted), call("json_extract_string", quoted, "$")),
        ],
        decoded_bytes(as_bytes).or_else(value),
    )


def decoded_bytes(value: Sql) -> Sql:
    """Text from `\\xHH` escapes. DuckDB turns a byte that is not UTF-8 into a question mark."""
    percent_escaped = call("url_encode", value).replace("%5Cx", "%")
    mixed = percent_escaped.replace("%", "\\x").try_cast("BLOB")
    return call("decode", first_of(value.try_cast("BLOB"), mixed), "replace")


class _Splitter:
    """Cuts a line at the template's own punctuation, with checks that prove the cuts right."""

    def __init__(self) -> None:
        self.checks: list[Sql] = []
        self.values: dict[str, Sql] = {}

    def split(self, text: Sql, pieces: list[str], *, last: bool) -> None:
        """`last` marks the end of the line, where unknown fields may follow after a space."""
        between = "".join(pieces[2:-1:2]) + (pieces[-1] if last else "")
        fences = between + "".join(each for each in pieces[0] + pieces[-1] if each == '"')
        separator = next((each for each in _SEPARATORS if each in fences), None)
        if separator and len(pieces) > 1:
            self._split_at(separator, text, pieces, last)
        elif len(pieces) == 1:
            more = text.starts_with(f"{pieces[0]} ") if last else FALSE
            self.checks.append(text.eq(pieces[0]) | more)
        elif len(pieces) == 3:
            self._strip(text, pieces, last)
        else:
            self.checks.append(FALSE)

    def _split_at(self, separator: str, text: Sql, pieces: list[str], last: bool) -> None:
        groups: list[list[str]] = [[]]
        for position, piece in enumerate(pieces):
            first, *others = [piece] if position % 2 else piece.split(separator)
            groups[-1].append(first)
            groups += [[each] for each in others]
        parts = text.split(separator).shared()
        count = call("len", parts)
        # A value with spaces would shift the fields after it, unnoticed among unknown ones.
        shifts = separator != '"' and any(re.match(_MAY_HOLD_SPACES, each) for each in pieces[1::2])
        self.checks.append(count >= len(groups) if last and not shifts else count.eq(len(groups)))
        if last and separator == '"':
            self.checks.append((count % 2).eq(len(groups) % 2))
        for position, group in enumerate(groups, 1):
            at_end = last and position == len(groups) and separator != " "
            self.split(parts.item(position), group, last=at_end)

    def _strip(self, text: Sql, pieces: list[str], last: bool) -> None:
        before, name, after = pieces
        if last:
            # With a space in it, the last value may run into unknown fields. The regex decides.
            self.checks.append(~text.items(len(before) + 1).contains(" "))
        if before or after:
            text = text.shared()
            self.checks += [text.starts_with(before)] if before else []
            self.checks += [text.ends_with(after)] if after else []
            text = text.items(len(before) + 1, -len(after) - 1)
        self.values.setdefault(name, text)
