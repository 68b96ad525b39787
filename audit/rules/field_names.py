"""Finding a forbidden field, which may be dotted or have wildcards, among a body's keys."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Annotated

import pyarrow as pa
from pydantic import AfterValidator

from gateaudit.core.sql import FALSE, NULL, Sql, all_of, any_of, sql, when
from gateaudit.policies.view import View
from gateaudit.store.keys import HIDDEN_NAMES, hashed_key, plain_key

_HIDDEN_KEY = "{id}"
_MOST_NAMED = 5


def _field_name(name: str) -> str:
    if not re.search(r"[^\W_]", name) or re.search(r"[,\s]", name):
        raise ValueError(
            f"'{name}' is not a field name; write several as [one, other], and _ for a space"
        )
    return name


FieldName = Annotated[str, AfterValidator(_field_name)]


@dataclass(frozen=True)
class ForbiddenField:
    name: str
    hash_key: str

    @cached_property
    def _steps(self) -> list[str]:
        """Keys that follow each other. Lists between them are passed through."""
        dotted = re.sub(r"^\$\.|\[[\d*]*\]|\]", "", self.name).replace("[", ".")
        return [each for each in dotted.split(".") if each and each != "**"]

    @property
    def _has_wildcard(self) -> bool:
        return any("*" in each for each in self._steps)

    def found(self, view: View) -> Sql:
        """What to call it in each response that has it, or NULL."""
        keys, own = view["response_keys"], f"the field {self.name}"
        flat = NULL if self._has_wildcard else when(self._lists(keys, ".".join(self._steps)), own)
        if keys.is_absent or not (self._steps[1:] or self._has_wildcard):
            return flat
        return flat.or_else(self._searched(view)).shared()

    def may_be_hidden(self, view: View) -> Sql:
        """A wildcard cannot be compared with the hash of a key."""
        keys = view["response_keys"]
        has_wildcard = any("*" in each and each != "*" for each in self._steps)
        return keys.contains(f",{HIDDEN_NAMES},").is_true() if has_wildcard else FALSE

    def _lists(self, keys: Sql, step: str) -> Sql:
        if "*" in step:
            return keys.matches(f",{'[^,]*'.join(map(re.escape, plain_key(step).split('*')))},")
        forms = plain_key(step), hashed_key(step, self.hash_key)
        return any_of(keys.contains(f",{each},") for each in forms)

    def _searched(self, view: View) -> Sql:
        """Each distinct structure that has all the keys somewhere is looked at once."""
        keys, shape = view["response_keys"], view["response_shape"]
        structure = sql("hash({}, {})", keys, shape)
        has_all = all_of(self._lists(keys, each) for each in self._steps)
        found = {}
        for batch in view.database.stream(
            f"SELECT DISTINCT {structure} AS key, {keys} AS keys, {shape} AS shape "
            f"FROM {view} WHERE {has_all}"
        ):
            for row in batch.to_pylist():
                if names := sorted(set(self._names_in(row["keys"], row["shape"]))):
                    found[row["key"]] = ", ".join(f"the field {e}" for e in names[:_MOST_NAMED])
        if not found:
            return NULL
        columns = {"key": pa.array(found, pa.uint64()), "value": list(found.values())}
        return view.database.table_of("forbidden_fields", pa.table(columns)).lookup(structure)

    def _names_in(self, keys: str, shape: str | None) -> Iterator[str]:
        entries, placed = set(keys.strip(",").split(",")), set()
        for path in _paths(json.loads(shape) if shape else None):
            placed.add(plain_key(path[-1]))
            tail = [part for key in path for part in key.split(".")][-len(self._steps) :]
            if len(tail) == len(self._steps) and all(
                self._fits(key, step, entries) for key, step in zip(tail, self._steps, strict=True)
            ):
                yield ".".join(tail) if self._has_wildcard else self.name
        # Of a cut body, or one that is not JSON, only the keys are known and not their places.
        last = self._steps[-1]
        if "*" in last:
            loose = (each for each in entries - placed if each[:1] not in ("#", HIDDEN_NAMES))
            yield from (each for each in loose if fnmatchcase(each, plain_key(last)))
        elif plain_key(last) not in placed or '"JSON"' in (shape or ""):
            yield self.name

    def _fits(self, key: str, step: str, entries: set[str]) -> bool:
        if "*" in step:
            is_bare = _words(step) == plain_key(step)
            return fnmatchcase(plain_key(key) if is_bare else _words(key), _words(step))
        if key == _HIDDEN_KEY:
            return hashed_key(step, self.hash_key) in entries
        return plain_key(key) == plain_key(step)


def _words(name: str) -> str:
    """In snake case, so that `*_hash` fits `passwordHash` but not `geohash`."""
    return re.sub(r"(?<=[a-z\d*])(?=[A-Z])|[\s:-]", "_", name).lower()


def _paths(node: object, above: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
    if isinstance(node, dict):
        for key, child in node.items():
            yield (*above, key)
            yield from _paths(child, (*above, key))
    elif isinstance(node, list):
        for child in node:
            yield from _paths(child, above)
