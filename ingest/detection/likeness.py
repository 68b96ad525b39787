"""Files that start alike are read alike, which spares each of many small ones a search."""

import re
from collections.abc import Hashable

from gateaudit.ingest.detection.wrapping import LINES, Wrapping, first_records

_SHORTEST = 20
_LONGEST = 8000
_FIELDS_LINE = re.compile(rb"(?:#.*\n)*?(#Fields:.*\n)(?:#.*\n)*.*?(\t|\n)")
_QUOTED = rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"'
_KEY = re.compile(rb"(%b)\s*:|%b" % (_QUOTED, _QUOTED))
_WORD = re.compile(rb"%b|\d*+[A-Za-z_]\w*+" % _QUOTED)
_NUMBER = re.compile(rb"\d+")


def likeness(wrapping: Wrapping, head: bytes) -> Hashable | None:
    """The first record without its values, or a table's header. None if that tells too little."""
    if head.startswith(b"#"):
        header = _FIELDS_LINE.match(head)
        return header and header.groups()
    first = head.partition(b"\n")[0]
    if wrapping.name == "a table":
        is_header = not wrapping.layers and b"," in first and not _NUMBER.search(first)
        return first if is_header else None
    if wrapping != LINES:
        first = "".join(first_records(wrapping, head)["text"][:1].to_pylist()).encode()
    # What HAProxy's unnamed captures hold is guessed from each file's own values.
    if not _SHORTEST <= len(first) <= _LONGEST or b'} "' in first:
        return None
    if first.startswith(b"{"):
        return wrapping, tuple(filter(None, _KEY.findall(first)))
    return wrapping, _NUMBER.sub(b"0", _WORD.sub(b"w", first)), first.count(b'"')
