"""Text from a log stays text, wherever it is shown."""

import re

# Control codes move a terminal's cursor and are illegal in XML. Direction marks reorder text.
_INVISIBLE = re.compile(
    "[\x00-\x1f\x7f-\x9f\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


def printable(text: str) -> str:
    return _INVISIBLE.sub(lambda found: found.group().encode("unicode_escape").decode(), text)


def markdown(text: str) -> str:
    """Entities, unlike backslashes, hold inside tables and keep renderers from making links."""
    active = r"[\\`*_\[\]<>|&~$!#@{}]|:(?=//|\w+:)|(?<=www)\."
    # An underscore between letters or digits is never emphasis, nor is a time an emoji.
    pattern = rf"(?!(?<=[^\W_])_[^\W_]|(?<=\d):\d\d:)(?:{active})"
    return re.sub(pattern, lambda found: f"&#{ord(found.group())};", printable(text))
