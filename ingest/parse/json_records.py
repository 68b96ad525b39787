"""JSON records. The keys are listed first, so that any spelling of a field or header is found."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gateaudit.core.arrays import Flags, size_of
from gateaudit.core.dictionaries import Codes, encoded_if_repeating, for_each_value
from gateaudit.core.distinct import distinct_rows
from gateaudit.core.sql import (
    Database,
    Sql,
    call,
    case,
    column,
    concat,
    first_of,
    list_of,
    mapped,
    private,
    select,
    sql,
    verbatim,
    when,
)
from gateaudit.ingest.formats.definition import Definition
from gateaudit.ingest.framing.exports import json_pointer
from gateaudit.ingest.parse.reader import TEXT, Bound, Scan
from gateaudit.ingest.parse.skeletons import Cut, KeyPath, is_worth_compiling
from gateaudit.ingest.parse.templates import decoded_bytes
from gateaudit.ingest.parse.variables import parents_of_interest

_FIRST_LOOK = 100
# Python reads each distinct skeleton, about this many times slower than DuckDB reads a record.
_LEAST_REPEATS = 30


@dataclass(frozen=True)
class JsonReader:
    repair: bool = False
    misfit: ClassVar[str] = "is not valid JSON"

    def scan(self, database: Database, texts: pa.Array, definition: Definition) -> Scan:
        if self.repair:
            texts = rewritten(database, texts, _repaired(TEXT))
        if definition.prepare:
            texts = rewritten(database, texts, call("try", verbatim(definition.prepare)))
        return JsonScan(database, texts, definition)


def rewritten(database: Database, texts: pa.Array, expression: Sql) -> pa.Array:
    query = select({"rewritten": expression}, "texts")
    return database.row_by_row(query, texts=pa.table({"text": texts}))[0].combine_chunks()


def _repaired(text: Sql) -> Sql:
    """Almost JSON, as gateways write it: nginx's `\\xHH`, raw control bytes, bare dashes."""
    text = (
        text.substitute(r"[\x01-\x08\x0b\x0c\x0e-\x1f]", r"\\u0001")
        .substitute(r"[\t\r]", " ")
        .substitute(r'([^\\]"\s*:\s*)(?:-|00+)?(\s*[,}])', r"\1null\2")
        # Half of a surrogate pair is left when a body is cut inside a character.
        .substitute(r"\\u[dD][89a-fA-F][0-9a-fA-F]{2}", r"\\ufffd")
        .shared()
    )
    plain_nginx = text.substitute(r"\\x(22|5[Cc]|[01][0-9A-Fa-f])", r"\\x5Cu00\1")
    return when(call("json_valid", text), text, decoded_bytes(plain_nginx))


def _at(function: str, paths: Iterable[KeyPath]) -> Sql:
    """A list with the function's result for each path. NULL for a record that is not JSON."""
    # A key comes from the log, and a header's name can be a secret.
    return call("try", call(function, TEXT, list_of(private(_pointer(each)) for each in paths)))


def _pointer(path: KeyPath) -> str:
    return json_pointer(*path) or "$"


@cache
def _words(name: str) -> str:
    return re.sub(r"[\W_]+", "_", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name)).strip("_").lower()


class JsonScan(Scan):
    is_json = True

    def __init__(self, database: Database, texts: pa.Array, definition: Definition) -> None:
        super().__init__(texts, [])
        self._database = database
        self._interesting = {
            "_".join(words[:length])
            for words in (_words(each).split("_") for each in parents_of_interest(definition))
            for length in range(1, len(words) + 1)
        }
        # A body's keys have no bound, and say nothing about the request.
        for field in ("request_body", "response_body"):
            self._interesting -= set(map(_words, definition.fields.get(field, ())))
        self._containers: list[KeyPath] = [()]
        self._paths: dict[str, list[KeyPath]] = {}
        self._parents: set[str] = set()
        self._layout_of_row: Codes
        # A few records nearly always show the nesting, which saves passes over all of them.
        self._explore(self.texts[:_FIRST_LOOK])
        while self._unpack_containers():
            self._explore(self.texts[:_FIRST_LOOK])
        self._cut = self._cut_if_quicker()
        if self._cut:
            self._explore(self._cut.skeletons)
            self._layout_of_row = self._layout_of_row.take(self._cut.skeleton_of_row)
        elif len(texts) > _FIRST_LOOK:
            self._explore(self.texts)

    def _cut_if_quicker(self) -> Cut | None:
        if not is_worth_compiling(self.texts):
            return None
        cut = Cut(self.texts)
        if size_of(cut.skeletons) * _LEAST_REPEATS > size_of(self.texts):
            return None
        # DuckDB also takes some things that are not JSON, such as NaN.
        others = self.texts.filter(~cut.is_understood)
        if len(others) and rewritten(self._database, others, call("json_valid", TEXT)).true_count:
            return None
        return cut

    def _explore(self, texts: pa.Array) -> None:
        while True:
            paths = self._list_keys(texts)
            fresh = [
                path
                for path in paths
                if path not in self._containers and _words(".".join(path)) in self._interesting
            ]
            if not fresh:
                return
            self._containers += fresh

    def _list_keys(self, texts: pa.Array) -> list[KeyPath]:
        keys = _at("json_keys", self._containers)
        self._layout_of_row = examples = np.arange(len(texts), dtype=np.int32)
        if len(texts) > _FIRST_LOOK:
            # Most records have the same keys, so only one of each kind has them listed.
            hashes = rewritten(self._database, texts, sql("hash({})", keys))
            self._layout_of_row, examples = distinct_rows([hashes])
        layouts = rewritten(self._database, texts.take(examples), keys)
        lists = layouts.flatten()
        list_of_key = pc.list_parent_indices(lists).to_numpy()
        container_of_key = pa.array(list_of_key % len(self._containers))
        self._key_codes, firsts = distinct_rows([container_of_key, lists.flatten()])
        self._layout_of_key = pc.list_parent_indices(layouts).to_numpy()[list_of_key]
        self._layout_count = len(examples)
        containers, names = container_of_key.take(firsts), lists.flatten().take(firsts)
        paths = [
            (*self._containers[container], name)
            for container, name in zip(containers.to_pylist(), names.to_pylist(), strict=True)
        ]
        self._key_names = [".".join(path) for path in paths]
        self._paths = {}
        for name, path in zip(self._key_names, paths, strict=True):
            self._paths.setdefault(name, []).append(path)
        self._parents = {".".join(path[:-1]) for path in paths}
        self.names = list(self._paths)
        return paths

    def _unpack_containers(self) -> bool:
        """Turns objects that came as JSON in a string, or as name and value pairs, into objects."""
        closed = [each for each in self._containers[1:] if ".".join(each) not in self._parents]
        if not closed:
            return False
        heads = mapped(_at("json_extract_string", closed), lambda value: value.items(1, 8))
        seen = rewritten(self._database, self.texts[:_FIRST_LOOK], heads).drop_null().to_pylist()
        packed = [
            path
            for position, path in enumerate(closed)
            if any(re.match(r'\{\s*"|\[\{"[nv]a', row[position] or "") for row in seen)
        ]
        before = self.texts
        for path in packed:
            self.texts = rewritten(self._database, self.texts, _unpacked(path))
        return not self.texts[:_FIRST_LOOK].equals(before[:_FIRST_LOOK])

    def bind(self, names: Sequence[str]) -> Bound:
        paths = [path for name in names for path in self._paths[name]]
        if self._cut:
            inputs = {f"value{n}": self._parsed(*e) for n, e in enumerate(self._cut.values(paths))}
            slot = dict(zip(paths, map(column, inputs), strict=True))
            inputs["understood"], readable = pa.array(self._cut.is_understood), column("understood")
        else:
            # The empty key keeps the list from being empty when no variable is wanted.
            found = _at("json_extract_string", [("",), *paths]).shared()
            slot = {path: found.item(position) for position, path in enumerate(paths, 2)}
            inputs, readable = {"text": self.texts}, found.is_not_null()
        return Bound(inputs, readable, [first_of(*map(slot.get, self._paths[n])) for n in names])

    def _parsed(self, values: pa.Array, is_json: Flags) -> pa.Array:
        if not is_json.any():
            return values
        parse = partial(
            rewritten, self._database, expression=call("json_extract_string", TEXT, "$")
        )
        if is_json.all():
            return for_each_value(parse, encoded_if_repeating(values))
        return pc.replace_with_mask(values, is_json, parse(values.filter(is_json)))

    def listing(self, entry: Callable[[str], str | None]) -> pa.Array:
        entries = pa.array([f"{each}," if each else "" for each in map(entry, self._key_names)])
        bounds = np.searchsorted(self._layout_of_key, np.arange(self._layout_count + 1))
        lists = pa.ListArray.from_arrays(bounds, entries.cast(pa.string()).take(self._key_codes))
        return pa.DictionaryArray.from_arrays(self._layout_of_row, pc.binary_join(lists, ""))

    def has_children(self, name: str) -> bool:
        return name in self._parents


def _unpacked(path: KeyPath) -> Sql:
    value = call("json_extract_string", TEXT, private(_pointer(path)))
    pairs = call("from_json", value, '[{"name": "VARCHAR", "value": "VARCHAR"}]')
    members = mapped(
        pairs, lambda pair: sql("to_json({p}.name) || ':' || to_json({p}.value)", p=pair)
    )
    from_pairs = concat("{", call("array_to_string", members, ","), "}")
    content = case([(value.starts_with("{"), value), (value.starts_with("["), from_pairs)], "null")
    dotted = private("$" + "".join(f'."{key}"' for key in path))
    unpacked = call("try", call("json_replace", TEXT.cast("JSON"), dotted, content.cast("JSON")))
    # As JSON, it would make DuckDB parse the broken records that it falls back to.
    return unpacked.cast("VARCHAR").or_else(TEXT)
