"""Text formats, written as nginx writes them: `$remote_addr - $remote_user [$time_local] ...`.

A template compiles twice: to splitting, which is many times quicker, and to a regular expression
for the lines that splitting cannot be sure of.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

import pyarrow as pa
import pyarrow.compute as pc

from gateaudit.core.arrays import content_of, flags
from gateaudit.core.dictionaries import encoded_if_repeating, is_encoded
from gateaudit.core.errors import InputError
from gateaudit.core.sql import Database, Sql, call, case, column, concat, first_of, list_of
from gateaudit.ingest.formats.definition import Definition
from gateaudit.ingest.parse.reader import TEXT, Bound, Scan
from gateaudit.ingest.parse.spans import Spans
from gateaudit.ingest.parse.splitting import Splitter

_VARIABLE = re.compile(r"\$(?:\{(\w+)\}|(\w+))")
_MORE = " ..."
# More would outgrow the CPU's cache. With fewer, threads would keep waiting for each other.
_LINES_AT_ONCE = 40_000
_QUOTED = r'(?:[^"\\]|\\.)*'
_EXTRA_FIELDS = rf'(?: (?:[^"\\]|\\.|"{_QUOTED}")*)?'
_LIST = r"[^ ,]*(?:(?:, ?| : )[^ ,]+)*"
# A name, or its hash, stands where a server looks addresses up or hides them.
_ADDRESS = r"[\w.*-]+(?::\d+)?|\[?[\da-fA-F]*:[\da-fA-F:.]+(?:%\w+)?\]?(?::\d+)?|unix:[^ ,]*|@"
# A lone dash among the words of a user's name would mean that the fields have shifted.
_WORD = r"(?:[^ \[-][^ \[]*|-[^ \[]+)"
_PATTERNS = {
    r"(start_)?time_local": r"\d\d?/\w{3}/\d{4}:\d\d:\d\d:\d\d(?:\.\d+)?(?: [+-]\d{4})?",
    r"status": r"\d{1,3}|-",
    r"(body_)?bytes_sent|request_length|re(quest|sponse)_bytes|duration_us|served_in": r"-?\d+|-",
    r"request_time|duration_ms|duration_s|msec": r"[\d.]+|-",
    r"remote_addr": rf"(?:[^ ,]*, ?)*(?:{_ADDRESS})",
    r"http_x_forwarded_for|proxy_add_x_forwarded_for|upstream_\w+": _LIST,
    r"ident": r"-|[\w.@-]*[A-Za-z_][\w.@-]*(?::\d+)?",
    r"remote_user": rf"-|{_WORD}(?: +{_WORD})*|",
    r"uri": r"[^? ]*",
    r"http_authorization": r"(?:[A-Za-z]+ )??[^ ]*",
    r"request|(start|end)_time|(sent_)?http_\w+|\w+_(body|headers)": r".*?",
}


@dataclass(frozen=True)
class Template:
    text: str
    patterns: tuple[tuple[str, str], ...] = ()
    escaped: bool = True
    padded: bool = False

    @cached_property
    def pieces(self) -> list[str]:
        """Literals and variable names in turn, starting and ending with a literal."""
        parts = _VARIABLE.split(self.text.removesuffix(_MORE))
        return [each for each in parts if each is not None]

    @property
    def names(self) -> list[str]:
        return self.pieces[1::2]

    @property
    def is_open_ended(self) -> bool:
        return self.text.endswith(_MORE)

    @property
    def can_be_split(self) -> bool:
        return not self.padded and all(self.pieces[2:-1:2])

    def regex(
        self, *, extra_fields: bool, raw_quotes: bool = False, groups: Sequence[str] = ()
    ) -> str:
        parts = [self._literal(self.pieces[0])]
        for position in range(1, len(self.pieces), 2):
            before, name, after = self.pieces[position - 1 : position + 2]
            captured = name in groups and name not in self.pieces[1:position:2]
            pattern = self._pattern(name, before, after, raw_quotes)
            parts += [f"({'' if captured else '?:'}{pattern})", self._literal(after)]
        tail = _EXTRA_FIELDS if extra_fields or self.is_open_ended else r"\s*"
        return "^ *" + "".join(parts) + tail + "$"

    def _literal(self, text: str) -> str:
        return re.escape(text).replace("\\ ", " +") if self.padded else re.escape(text)

    def _pattern(self, name: str, before: str, after: str, raw_quotes: bool) -> str:
        if own := dict(self.patterns).get(name):
            return own
        if before.endswith('"') and after.startswith('"'):
            if not self.escaped:
                return ".*?"
            # Several gateways leave quotes in the agent unescaped. A bracket is not allowed
            # there, since it would start the time of a second record written into a torn line.
            return rf"{_QUOTED}|[^\[]*?" if raw_quotes and name.endswith("agent") else _QUOTED
        for names, pattern in _PATTERNS.items():
            if re.fullmatch(names, name):
                return pattern
        stop = after[:1] or " "
        return f"[^{re.escape(stop)}]*" if not stop.isalnum() else "[^ ]*?"


def templates_of(definition: Definition) -> list[Template]:
    patterns = tuple(definition.patterns.items())
    escaped = definition.escape != "none"
    found = [Template(each, patterns, escaped, definition.padded) for each in definition.templates]
    if not all(each.names for each in found):
        raise InputError(f"{definition.name} has no variables such as $status")
    return found


@dataclass(frozen=True)
class TemplateReader:
    template: Template
    extra_fields: bool
    """Accept lines that go on after the template, or whose agent has quotes that seem to."""
    by_splitting: bool = False
    misfit: ClassVar[str] = "does not match the format"

    def scan(self, database: Database, texts: pa.Array, definition: Definition) -> Scan:
        return _TemplateScan(texts, self)


class _TemplateScan(Scan):
    def __init__(self, texts: pa.Array, reader: TemplateReader) -> None:
        super().__init__(texts, list(dict.fromkeys(reader.template.names)))
        self._reader = reader

    def bind(self, names: Sequence[str]) -> Bound:
        bound = self._split(names) if self._reader.by_splitting else self._matched(names)
        if not self._reader.template.escaped:
            return bound
        read = {name for each in bound.values for name in each.columns}
        escaped = {name for name in read if _has_backslash(bound.inputs[name])}
        values = [
            unescaped(each.shared()).cast("VARCHAR") if each.columns & escaped else each
            for each in bound.values
        ]
        return replace(bound, values=values)

    def _split(self, names: Sequence[str]) -> Bound:
        address = dict(self._reader.template.patterns).get("remote_addr")
        wanted = [e for e in self.names if e in names or (address and e == "remote_addr")]
        starts = range(0, len(self.texts), _LINES_AT_ONCE)
        pieces = (self._cut(self.texts[each : each + _LINES_AT_ONCE], wanted) for each in starts)
        fits, *parts = map(pa.concat_arrays, zip(*pieces, strict=True))
        inputs = {f"part{n}": encoded_if_repeating(each) for n, each in enumerate(parts)}
        values, readable = dict(zip(wanted, map(column, inputs), strict=True)), column("fits")
        # This, and a dash for `ident`, tell a line from one with its fields in another order.
        if address:
            readable &= call("regexp_full_match", values.get("remote_addr"), address).shared()
        return Bound(inputs | {"fits": fits}, readable, [values[name] for name in names])

    def _cut(self, lines: pa.Array, names: Sequence[str]) -> list[pa.Array]:
        """Which lines fit, and then these variables."""
        template = self._reader.template
        extra_fields = self._reader.extra_fields or template.is_open_ended
        splitter = Splitter(Spans.of(lines), template.pieces, extra_fields=extra_fields)
        fits, parts = splitter.fits, splitter.values
        if template.escaped and _has_backslash(lines):
            fits &= ~flags(pc.match_substring_regex(lines, r'\\"'))
        if "ident" in parts:
            fits &= parts["ident"].equals("-")
        nothing = pa.nulls(len(lines), pa.string())
        return [pa.array(fits), *(parts[e].texts(fits) if e in parts else nothing for e in names)]

    def _matched(self, names: Sequence[str]) -> Bound:
        groups = [each for each in self.names if each in names] or self.names[:1]
        loose = self._reader.extra_fields
        regex = self._reader.template.regex(extra_fields=loose, raw_quotes=loose, groups=groups)
        keys = {name: f"g{position}" for position, name in enumerate(groups)}
        found = call("regexp_extract", TEXT, regex, list_of(keys.values())).shared()
        values = [found.item(keys[name]) for name in names]
        return Bound({"text": self.texts}, TEXT.matches(regex), values)


def _has_backslash(column: pa.Array) -> bool:
    texts = column.dictionary if is_encoded(column) else column
    # One search of the whole buffer is far quicker than a search of each line.
    return bool((content_of(texts) == ord("\\")).any())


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
