"""Path patterns: `*` and `{name}` stay within a segment, and `/**` is any number of segments."""

import re

from gateaudit.core.sql import Sql, when


def path_matches(path: Sql, pattern: str) -> Sql:
    stem = pattern.removesuffix("/**").rstrip("/")
    if not re.search(r"[*{]", stem):
        below = path.starts_with if pattern.endswith("/**") else path.eq
        return below(f"{stem}/") | path.eq(stem)
    parts = {"/**": "(?:/.*)?", "**": ".*", "*": "[^/]*"}
    pieces = re.split(r"(/\*\*(?=/|$)|\*\*|\*|\{\w*\})", pattern.rstrip("/"))
    regex = "".join(
        parts.get(piece, "[^/]+") if position % 2 else re.escape(piece)
        for position, piece in enumerate(pieces)
    )
    regex = re.sub(r"/\[\^/\]\*(?=/|\(|$)", "/[^/]+", regex)
    # The longest literal part rules most paths out before the pattern has to run.
    return when(~path.contains(max(pieces[::2], key=len)), False, path.matches(f"^{regex}/?$"))
