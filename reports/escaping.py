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
    # An underscore between letters or digits is never emphasis.
    pattern = rf"(?!(?<=[^\W_])_[^\W_])(?:{active})"
    return re.sub(pattern, lambda found: f"&#{ord(found.group())};", printable(text))


def csv_cell_sql(value: str) -> str:
    """SQL for a text cell: quoted if it must be, and never a formula to a spreadsheet."""
    clean = f"regexp_replace({value}, '[\\x00-\\x1f\\x7f-\\x9f]', ' ', 'g')"
    guarded = f"regexp_replace({clean}, '^\\s*[=+@-].', '''\\0')"
    quoted = f"""'"' || replace({guarded}, '"', '""') || '"'"""
    return (
        f"""CASE WHEN NOT regexp_matches({value}, """
        f"""'^[\\s=+@-]|[\\x00-\\x1f\\x7f-\\x9f",;]') THEN {value} """
        f"""WHEN regexp_matches({value}, '[",;]') THEN {quoted} ELSE {guarded} END"""
    )
