"""Cutting a line at its template's own punctuation, with checks that prove the cuts right."""

import re

from gateaudit.core.sql import FALSE, Sql, call

_MAY_HOLD_SPACES = r"upstream_|(sent_)?http_|proxy_add_|remote_|request$|\w+_(body|headers)"
# In order of preference. Quotes and brackets come first, as they fence values with spaces.
_SEPARATORS = '"\t|{}[] ,;/:<>='


class Splitter:
    def __init__(self, *, extra_fields: bool) -> None:
        """With `extra_fields`, unknown fields may follow the template after a space."""
        self._extra_fields = extra_fields
        self.checks: list[Sql] = []
        self.values: dict[str, Sql] = {}

    def split(self, text: Sql, pieces: list[str], *, last: bool) -> None:
        """`last` marks the end of the line."""
        between = "".join(pieces[2:-1:2]) + (pieces[-1] if last else "")
        fences = between + "".join(each for each in pieces[0] + pieces[-1] if each == '"')
        separator = next((each for each in _SEPARATORS if each in fences), None)
        if separator and len(pieces) > 1:
            self._split_at(separator, text, pieces, last)
        elif len(pieces) == 1:
            more = text.starts_with(f"{pieces[0]} ") if last and self._extra_fields else FALSE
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
        may_go_on = last and self._extra_fields and not shifts
        self.checks.append(count >= len(groups) if may_go_on else count.eq(len(groups)))
        if may_go_on and separator == '"':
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
