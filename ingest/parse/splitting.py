"""Cutting a line at its template's own punctuation, with checks that prove the cuts right."""

import re

import numpy as np

from gateaudit.ingest.parse.spans import Spans

_MAY_HOLD_SPACES = r"upstream_|(sent_)?http_|proxy_add_|remote_|request$|\w+_(body|headers)"
# In order of preference. Quotes and brackets come first, as they fence values with spaces.
_SEPARATORS = '"\t|{}[] ,;/:<>='


class Splitter:
    def __init__(self, lines: Spans, pieces: list[str], *, extra_fields: bool) -> None:
        """With `extra_fields`, unknown fields may follow the template after a space."""
        self._extra_fields = extra_fields
        self.fits = np.ones(len(lines.starts), bool)
        self.values: dict[str, Spans] = {}
        self._split(lines, pieces, last=True)

    def _split(self, text: Spans, pieces: list[str], *, last: bool) -> None:
        """`last` marks the end of the line."""
        between = "".join(pieces[2:-1:2]) + (pieces[-1] if last else "")
        fences = between + "".join(each for each in pieces[0] + pieces[-1] if each == '"')
        separator = next((each for each in _SEPARATORS if each in fences), None)
        if separator and len(pieces) > 1:
            self._split_at(separator, text, pieces, last)
        elif len(pieces) == 1:
            goes_on = last and self._extra_fields and text.between(f"{pieces[0]} ", "")[0]
            self.fits &= text.equals(pieces[0]) | goes_on
        elif len(pieces) == 3:
            self._strip(text, pieces, last)
        else:
            self.fits[:] = False

    def _split_at(self, separator: str, text: Spans, pieces: list[str], last: bool) -> None:
        groups: list[list[str]] = [[]]
        for position, piece in enumerate(pieces):
            first, *others = [piece] if position % 2 else piece.split(separator)
            groups[-1].append(first)
            groups += [[each] for each in others]
        for group in groups[:-1]:
            part, is_found, text = text.partition(separator)
            self.fits &= is_found
            self._split(part, group, last=False)
        # A value with spaces would shift the fields after it, unnoticed among unknown ones.
        shifts = separator != '"' and any(re.match(_MAY_HOLD_SPACES, each) for each in pieces[1::2])
        if last and self._extra_fields and not shifts:
            if separator == '"':
                self.fits &= text.count(separator) % 2 == 0
            text = text.partition(separator)[0]
        elif groups[-1] != [""] or (last and self._extra_fields):
            self.fits &= ~text.contains(separator)
        self._split(text, groups[-1], last=last and separator != " ")

    def _strip(self, text: Spans, pieces: list[str], last: bool) -> None:
        before, name, after = pieces
        if last:
            # With a space in it, the last value may run into unknown fields. The regex decides.
            self.fits &= ~text.between(before, "")[1].contains(" ")
        if before or after:
            fits, text = text.between(before, after)
            self.fits &= fits
        self.values.setdefault(name, text)
