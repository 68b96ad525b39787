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

from gateaudit.ingest.errors import InputError
from gateaudit.ingest.formats.definition import Definition
from gateaudit.ingest.parse.reader import Scan
from gateaudit.ingest.sql import Connection, Steps, all_of, literal, substitute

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
            # Several gateways leave quotes in the agent unescaped. A bracket would be the time of
            # a second record, written into a torn line.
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

    def scan(self, cursor: Connection, texts: pa.Array, definition: Definition) -> Scan:
        return _TemplateScan(texts, self)


class _TemplateScan(Scan):
    def __init__(self, texts: pa.Array, reader: TemplateReader) -> None:
        super().__init__(texts, list(dict.fromkeys(reader.template.names)))
        self._reader = reader

    def bind(self, steps: Steps, names: Sequence[str]) -> tuple[str, list[str]]:
        template = self._reader.template
        if self._reader.by_splitting:
            splitter = _Splitter(steps)
            splitter.split("text", template.pieces, last=True)
            checks, values = splitter.checks, splitter.values
        else:
            groups = [each for each in self.names if each in names] or self.names[:1]
            regex = literal(template.regex(extra_fields=True, groups=groups))
            keys = [f"g{position}" for position in range(len(groups))]
            found = steps.let(f"regexp_extract(text, {regex}, {keys})")
            checks = [f"regexp_matches(text, {regex})"]
            values = {name: f"{found}.{key}" for name, key in zip(groups, keys, strict=True)}
        wanted = [values.get(name, "NULL::VARCHAR") for name in names]
        if template.escaped and _has_backslash(self.texts):
            wanted = [unescaped(steps.let(each)) for each in wanted]
            checks += ["NOT contains(text, '\\\"')"] if self._reader.by_splitting else []
        return all_of(checks), wanted


def _has_backslash(texts: pa.Array) -> bool:
    # One search of the whole buffer is far quicker than a search of each line.
    whole = pa.Array.from_buffers(pa.uint8(), texts.buffers()[2].size, [None, texts.buffers()[2]])
    return bool(pc.any(pc.equal(whole, pa.scalar(ord("\\"), pa.uint8()))).as_py())


def unescaped(value: str) -> str:
    """Undoes JSON escaping, or else nginx's and Apache's, which write bytes as `\\xHH`."""
    as_bytes = value
    for escape, code in zip('\\"bnrtv', ("5C", "22", "08", "0A", "0D", "09", "0B"), strict=True):
        as_bytes = f"replace({as_bytes}, '\\{escape}', '\\x{code}')"
    quoted = f"""'"' || {value} || '"'"""
    return (
        f"CASE WHEN NOT contains({value}, '\\') THEN {value} "
        f"WHEN json_valid({quoted}) THEN {quoted} ->> '$' "
        f"ELSE coalesce({decoded_bytes(as_bytes)}, {value}) END"
    )


def decoded_bytes(value: str) -> str:
    """Text from `\\xHH` escapes. DuckDB turns a byte that is not UTF-8 into a question mark."""
    percent_escaped = substitute(f"url_encode({value})", "%5Cx", "%")
    mixed = f"try_cast(replace({percent_escaped}, '%', '\\x') AS BLOB)"
    return f"decode(coalesce(try_cast({value} AS BLOB), {mixed}), 'replace')"


class _Splitter:
    """Cuts a line at the template's own punctuation, with checks that prove the cuts right."""

    def __init__(self, steps: Steps) -> None:
        self.steps = steps
        self.checks: list[str] = []
        self.values: dict[str, str] = {}

    def split(self, text: str, pieces: list[str], *, last: bool) -> None:
        """`last` marks the end of the line, where unknown fields may follow after a space."""
        between = "".join(pieces[2:-1:2]) + (pieces[-1] if last else "")
        fences = between + "".join(each for each in pieces[0] + pieces[-1] if each == '"')
        separator = next((each for each in _SEPARATORS if each in fences), None)
        if separator and len(pieces) > 1:
            self._split_at(separator, text, pieces, last)
        elif len(pieces) == 1:
            more = f" OR starts_with({text}, {literal(pieces[0] + ' ')})" if last else ""
            self.checks.append(f"{text} = {literal(pieces[0])}{more}")
        elif len(pieces) == 3:
            self._strip(text, pieces, last)
        else:
            self.checks.append("false")

    def _split_at(self, separator: str, text: str, pieces: list[str], last: bool) -> None:
        groups: list[list[str]] = [[]]
        for position, piece in enumerate(pieces):
            first, *others = [piece] if position % 2 else piece.split(separator)
            groups[-1].append(first)
            groups += [[each] for each in others]
        parts = self.steps.let(f"string_split({text}, {literal(separator)})")
        # A value with spaces would shift the fields after it, unnoticed among unknown ones.
        shifts = separator != '"' and any(re.match(_MAY_HOLD_SPACES, each) for each in pieces[1::2])
        self.checks.append(f"len({parts}) {'>=' if last and not shifts else '='} {len(groups)}")
        if last and separator == '"':
            self.checks.append(f"len({parts}) % 2 = {len(groups) % 2}")
        for position, group in enumerate(groups, 1):
            at_end = last and position == len(groups) and separator != " "
            self.split(f"{parts}[{position}]", group, last=at_end)

    def _strip(self, text: str, pieces: list[str], last: bool) -> None:
        before, name, after = pieces
        if last:
            # Only the pattern can say where a final, unfenced value ends.
            self.checks.append(f"NOT contains({text}[{len(before) + 1}:], ' ')")
        if before or after:
            text = self.steps.let(text)
            self.checks += [f"starts_with({text}, {literal(before)})"] if before else []
            self.checks += [f"ends_with({text}, {literal(after)})"] if after else []
            text = f"{text}[{len(before) + 1}:{-len(after) - 1}]"
        self.values.setdefault(name, text)
