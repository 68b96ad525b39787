"""A body's outline: its JSON with each value replaced by a digit for its type.

A shape merges the items of a list into one, so it cannot tell that a field is missing from some of
them. An outline keeps each kind of item once: `[{"id":2,"note":8},{"id":2}]`. It is stored only
where the shape leaves something open.
"""

from gateaudit.store.plan import Probe

OUTLINE = Probe("response_body", "outline")

NULL, BOOLEAN, INTEGER, NUMBER, TEXT = range(5)
OR_NULL = 4
"""Added to a type where items that are otherwise alike also have null."""
UNKNOWN = 9
"""Stands for a whole body that has too many kinds of item."""
