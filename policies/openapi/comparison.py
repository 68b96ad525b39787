"""Comparing a stored shape or outline with a schema. Values are not stored, so only types count."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from gateaudit.policies.openapi.schemas import Form, Parts, Schemas, TooManyFormsError
from gateaudit.store import outline

HIDDEN_KEY = "{id}"
_CALLED = {
    "object": "an object",
    "array": "a list",
    "string": "text",
    "number": "a number",
    "integer": "an integer",
    "boolean": "a boolean",
    "null": "null",
}
_OF_SHAPES = {"VARCHAR": "string", "BOOLEAN": "boolean", "DOUBLE": "number", "NULL": "null"}
_OF_OUTLINES = {
    outline.NULL: "null",
    outline.BOOLEAN: "boolean",
    outline.INTEGER: "integer",
    outline.NUMBER: "number",
    outline.TEXT: "string",
}


class _Value(NamedTuple):
    type: str | None
    """None if the store does not know."""
    inside: tuple[tuple[str, "_Value"], ...] = ()
    """An object's fields, or a list's kinds of item under empty names."""
    or_null: bool = False
    is_merged: bool = False
    """It is a shape's list, whose one item stands for items that may each lack a part of it."""


@dataclass(frozen=True)
class Faults:
    """Each fault is a dotted field and what is wrong with it."""

    undeclared: frozenset[tuple[str, str]] = frozenset()
    mismatches: frozenset[tuple[str, str]] = frozenset()
    knows_fields: bool = True
    knows_types: bool = True

    def under(self, name: str) -> "Faults":
        def moved(faults: frozenset[tuple[str, str]]) -> frozenset[tuple[str, str]]:
            return frozenset((f"{name}.{field}".strip("."), what) for field, what in faults)

        if not name or not (self.undeclared or self.mismatches):
            return self
        return replace(self, undeclared=moved(self.undeclared), mismatches=moved(self.mismatches))


NONE = Faults()
UNKNOWN = Faults(knows_fields=False, knows_types=False)


def _all(found: Iterable[Faults]) -> Faults:
    found = [each for each in found if each != NONE]
    return Faults(
        frozenset().union(*(each.undeclared for each in found)),
        frozenset().union(*(each.mismatches for each in found)),
        all(each.knows_fields for each in found),
        all(each.knows_types for each in found),
    )


def _parsed(text: str, is_exact: bool) -> _Value:
    def value(each: Any) -> _Value:
        if isinstance(each, _Value):
            return each
        if isinstance(each, list):
            # A shape writes an empty list as one of nulls.
            items = () if each == ["NULL"] else tuple(("", value(item)) for item in each)
            return _Value("array", items, is_merged=not is_exact)
        if isinstance(each, str):
            return _Value(None if each == "JSON" else _OF_SHAPES.get(each, "integer"))
        or_null = outline.TEXT < each < outline.UNKNOWN
        return _Value(_OF_OUTLINES.get(each - outline.OR_NULL * or_null), or_null=or_null)

    def of_object(pairs: list[tuple[str, Any]]) -> _Value:
        return _Value("object", tuple((name, value(each)) for name, each in pairs))

    return value(json.loads(text, object_pairs_hook=of_object))


class Comparison:
    def __init__(self, schemas: Schemas, may_be_hidden: Callable[[str], bool]) -> None:
        """`may_be_hidden` tells whether the store would take a field's name for data."""
        self._schemas, self._may_be_hidden = schemas, may_be_hidden
        self._known: dict[tuple[_Value, int, bool], Faults] = {}

    def faults(self, stored: str, schema: Any, *, is_exact: bool) -> Faults:
        """`is_exact` says that the items of each list are all as `stored` shows them."""
        try:
            return self._compared(_parsed(stored, is_exact), (schema,), False)
        except (TooManyFormsError, RecursionError, re.error):
            return UNKNOWN

    def allows_text(self, schema: Any) -> bool:
        return not self.faults(str(outline.TEXT), schema, is_exact=True).mismatches

    def _compared(self, value: _Value, parts: Parts, lenient: bool) -> Faults:
        """With `lenient`, a field that is sometimes null fits if either of the two does."""
        forms = self._schemas.forms(parts)
        if (key := (value, id(forms), lenient)) not in self._known:
            self._known[key] = self._against_all(value, forms, lenient)
        return self._known[key]

    def _against_all(self, value: _Value, forms: list[Form], lenient: bool) -> Faults:
        if value.type is None:
            return NONE if any(map(_allows_anything, forms)) else UNKNOWN
        allowed = frozenset().union(*(each.types for each in forms))
        if value.or_null:
            both = [self._against_all(_Value(e), forms, lenient) for e in (value.type, "null")]
            return NONE if lenient and NONE in both else _all(both)
        if not (forms := [each for each in forms if value.type in each.types]):
            return Faults(mismatches=frozenset([("", _wrong_type(value.type, allowed))]))
        if not value.inside and value.type != "object":
            # A shape's list that looks empty may hold nulls.
            is_open = value.is_merged and not any(self._takes_null_items(each) for each in forms)
            return Faults(knows_types=False) if is_open else NONE
        found = [(self._against(value, each, lenient), each) for each in forms]
        best = min((e for e, _ in found), key=_distance)
        fitting = [e.undeclared for e, form in found if form.is_one_of_any and not e.mismatches]
        best = replace(best, undeclared=best.undeclared.intersection(*fitting))
        # Items that differ only in their nulls are stored as one, but each may fit another form.
        if best.mismatches and forms[1:] and not lenient:
            by_halves = self._against_all(value, forms, True)
            return best if by_halves.mismatches else replace(by_halves, knows_types=False)
        return best

    def _takes_null_items(self, form: Form) -> bool:
        return any("null" in each.types for each in self._schemas.forms(form.items or ()))

    def _against(self, value: _Value, form: Form, lenient: bool) -> Faults:
        if value.type == "object":
            return _all(self._of_fields(value, form, lenient))
        if form.items is None:
            return UNKNOWN
        found = _all(self._compared(item, form.items, lenient) for _, item in value.inside)
        forms = self._schemas.forms(form.items)
        if not value.is_merged or any(map(_allows_anything, forms)):
            return found
        # What was merged from items of several forms may fit none of them.
        return UNKNOWN if forms[1:] and found != NONE else replace(found, knows_types=False)

    def _of_fields(self, value: _Value, form: Form, lenient: bool) -> Iterator[Faults]:
        names = {name for name, _ in value.inside}
        maybe = (
            set(filter(self._may_be_hidden, form.named - names)) if HIDDEN_KEY in names else set()
        )
        for name in (each for each in form.required if each not in names):
            if name in maybe:
                yield Faults(knows_types=False)
            elif not self._is_write_only(form.properties.get(name, ())):
                yield Faults(mismatches=frozenset([(name, "is missing")]))
        for name, inner in value.inside:
            by_pattern = tuple(each for pattern, each in form.patterns if re.search(pattern, name))
            parts = form.properties.get(name, ()) + by_pattern
            if name == HIDDEN_KEY and (maybe or form.patterns):
                yield UNKNOWN
            elif self._is_write_only(parts):
                yield Faults(undeclared=frozenset([(name, "is write-only")]))
            elif name in form.named or by_pattern:
                yield self._compared(inner, parts, lenient).under(
                    name if name in form.named else "*"
                )
            elif form.others is None:
                yield Faults(undeclared=frozenset([(name, "is not declared")]))
            elif form.others:
                # A map's keys are data, and would make a finding of each.
                yield self._compared(inner, form.others, lenient).under("*")

    def _is_write_only(self, parts: Parts) -> bool:
        return all(each.is_write_only for each in self._schemas.forms(parts))


def _allows_anything(form: Form) -> bool:
    has_rules = form.named or form.patterns or form.others != () or form.items != ()
    return len(form.types) == len(_CALLED) and not has_rules


def _distance(faults: Faults) -> tuple[object, ...]:
    """A form that fits comes first, and then the one that is nearest."""
    count = len(faults.mismatches) + len(faults.undeclared)
    return bool(faults.mismatches), count, not faults.knows_types, not faults.knows_fields


def _wrong_type(found: str, allowed: frozenset[str]) -> str:
    names = allowed - {"integer"} if "number" in allowed else allowed
    expected = " or ".join(name for each, name in _CALLED.items() if each in names)
    return f"is {_CALLED[found]}, not {expected or 'absent'}"
