"""A schema as the plain forms that a value may take, with references and combinations resolved."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from gateaudit.policies.openapi.files import TARGET, Node, followed, is_false, is_true, listed

TYPES = ("object", "array", "string", "number", "integer", "boolean", "null")
MOST_FORMS = 1000
_NOTHING: Node = {"type": []}
# Which branch holds depends on values, which are not stored. Their fields count as listed.
_CONDITIONAL = ("then", "else")

Parts = tuple[Any, ...]
"""Schemas that all hold for one value."""


class TooManyFormsError(Exception):
    pass


@dataclass(frozen=True, eq=False)
class Form:
    parts: tuple[Node, ...]
    """None of them combines others."""
    is_one_of_any: bool = False
    """It comes from an `anyOf`, so a value may also have the fields of other forms that it fits."""

    @cached_property
    def types(self) -> frozenset[str]:
        allowed = set(TYPES)
        for stated in (each["type"] for each in self.parts if "type" in each):
            names = {str(e or "null") for e in (stated if isinstance(stated, list) else [stated])}
            names |= {"integer"} if "number" in names else set()
            # Swagger's `file`, or a misspelt type, says nothing about JSON.
            allowed &= names if names <= set(TYPES) else allowed
        is_nullable = any(
            is_true(e.get(key)) for e in self.parts for key in ("nullable", "x-nullable")
        )
        return frozenset(allowed | {"null"} if is_nullable else allowed)

    @cached_property
    def properties(self) -> dict[str, Parts]:
        found: dict[str, Parts] = {}
        for part in self.parts:
            for name, schema in _own(part, "properties").items():
                found[str(name)] = (*found.get(str(name), ()), schema)
        return found

    @cached_property
    def required(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(str(e) for p in self.parts for e in listed(p.get("required"))))

    @cached_property
    def named(self) -> frozenset[str]:
        branches = [
            followed(each)
            for part in self.parts
            for each in (*map(part.get, _CONDITIONAL), *_own(part, "dependentSchemas").values())
        ]
        conditional = (str(name) for each in branches for name in _own(each, "properties"))
        return frozenset([*self.properties, *self.required, *conditional])

    @cached_property
    def patterns(self) -> list[tuple[str, Any]]:
        return [pair for each in self.parts for pair in _own(each, "patternProperties").items()]

    @cached_property
    def others(self) -> Parts | None:
        """What holds for a field that is not named. None if there may be none."""
        keys = ("additionalProperties", "unevaluatedProperties")
        stated = tuple(each[key] for each in self.parts for key in keys if key in each)
        if any(map(is_false, stated)):
            return None
        return stated if stated or not (self.properties or self.patterns) else None

    @cached_property
    def items(self) -> Parts | None:
        """None where they depend on their position, which is not stored."""
        if any("prefixItems" in each or isinstance(each.get("items"), list) for each in self.parts):
            return None
        return tuple(each["items"] for each in self.parts if "items" in each)

    @cached_property
    def is_write_only(self) -> bool:
        return any(is_true(each.get("writeOnly")) for each in self.parts)


def _own(part: Node, key: str) -> Node:
    found = part.get(key)
    return found if isinstance(found, dict) else {}


class Schemas:
    def __init__(self, heirs: Iterable[Node]) -> None:
        """`heirs` are the named schemas that have an `allOf`."""
        self._heirs: dict[int, list[Node]] = defaultdict(list)
        for heir in heirs:
            for parent in listed(heir["allOf"]):
                self._heirs[id(followed(parent))].append(heir)
        # With the schemas, so that their ids stay theirs.
        self._known: dict[tuple[int, ...], tuple[Parts, list[Form]]] = {}

    def forms(self, parts: Parts) -> list[Form]:
        """A value must fit one of them. Without values, `oneOf` is taken as "at least one"."""
        key = tuple(map(id, parts))
        if key not in self._known:
            self._known[key] = parts, _together(self._expanded(each, ()) for each in parts)
        return self._known[key][1]

    def _expanded(self, schema: Any, within: tuple[int, ...], *, heirs: bool = True) -> list[Form]:
        """`within` are the schemas that are being expanded, to which a cycle may lead back."""
        if not isinstance(schema, dict) or id(schema) in within:
            return [Form((_NOTHING,) if is_false(schema) else ())]
        inner = (*within, id(schema))
        groups = [[Form((schema,))]]
        groups += [self._expanded(schema[TARGET], inner, heirs=heirs)] if TARGET in schema else []
        groups += [self._expanded(e, inner, heirs=False) for e in listed(schema.get("allOf"))]
        for key in ("oneOf", "anyOf"):
            # As a parent of its own branches, it stands for what they have in common.
            is_parent = not heirs and any(
                id(followed(e)) in within for e in listed(schema.get(key))
            )
            if branches := [] if is_parent else listed(schema.get(key)):
                found = [form for each in branches for form in self._expanded(each, inner)]
                groups.append([Form(e.parts, e.is_one_of_any or key == "anyOf") for e in found])
        forms = _together(groups)
        if heirs and "discriminator" in schema and not {"oneOf", "anyOf"} & schema.keys():
            for heir in self._descendants(schema, set()):
                forms += self._expanded(heir, within, heirs=False)
        return forms

    def _descendants(self, schema: Node, seen: set[int]) -> Iterator[Node]:
        for heir in self._heirs.get(id(schema), ()):
            if id(heir) not in seen:
                seen.add(id(heir))
                yield heir
                yield from self._descendants(heir, seen)


def _together(groups: Iterable[list[Form]]) -> list[Form]:
    """Each way to fit one form of every group."""
    combinations = list(itertools.islice(itertools.product(*groups), MOST_FORMS + 1))
    if len(combinations) > MOST_FORMS:
        raise TooManyFormsError
    return [
        Form(tuple(p for each in forms for p in each.parts), any(e.is_one_of_any for e in forms))
        for forms in combinations
    ]
