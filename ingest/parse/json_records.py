"""JSON records. The keys are listed first, so that any spelling of a field or header is found."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gateaudit.ingest.distinct import distinct_rows
from gateaudit.ingest.formats.definition import Definition
from gateaudit.ingest.parse.reader import Scan
from gateaudit.ingest.parse.templates import decoded_bytes
from gateaudit.ingest.parse.variables import parents_of_interest
from gateaudit.ingest.sql import Connection, Steps, case, literal, literals, substitute

KeyPath = tuple[str, ...]
_FIRST_LOOK = 100


@dataclass(frozen=True)
class JsonReader:
    repair: bool = False

    def scan(self, cursor: Connection, texts: pa.Array, definition: Definition) -> Scan:
        if self.repair:
            texts = rewritten(cursor, texts, _repaired("text"))
        if definition.prepare:
            texts = rewritten(cursor, texts, f"try({definition.prepare})")
        return JsonScan(cursor, texts, definition)


def rewritten(cursor: Connection, texts: pa.Array, expression: str) -> pa.Array:
    cursor.register("texts", pa.table({"text": texts}))
    return cursor.sql(f"SELECT {expression} FROM texts").to_arrow_table()[0].combine_chunks()


def _repaired(text: str) -> str:
    """Almost JSON, as gateways write it: nginx's `\\xHH`, raw control bytes, bare dashes."""
    text = substitute(text, r"[\x01-\x08\x0b\x0c\x0e-\x1f]", r"\\u0001")
    text = substitute(text, r"[\t\r]", " ")
    text = substitute(text, r'([^\\]"\s*:\s*)(?:-|00+)?(\s*[,}])', r"\1null\2")
    # Half of a surrogate pair is left when a body is cut inside a character.
    text = substitute(text, r"\\u[dD][89a-fA-F][0-9a-fA-F]{2}", r"\\ufffd")
    plain_nginx = substitute(text, r"\\x(22|5[Cc]|[01][0-9A-Fa-f])", r"\\x5Cu00\1")
    return f"CASE WHEN json_valid({text}) THEN {text} ELSE {decoded_bytes(plain_nginx)} END"


def _pointer(path: KeyPath) -> str:
    escaped = (key.replace("~", "~0").replace("/", "~1") for key in path)
    return "".join(f"/{key}" for key in escaped) or "$"


@cache
def _words(name: str) -> str:
    return re.sub(r"[\W_]+", "_", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name)).strip("_").lower()


class JsonScan(Scan):
    is_json = True

    def __init__(self, cursor: Connection, texts: pa.Array, definition: Definition) -> None:
        super().__init__(texts, [])
        self._cursor = cursor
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
        # A few records nearly always show the nesting, which saves passes over all of them.
        self._explore(_FIRST_LOOK)
        while self._unpack_containers():
            self._explore(_FIRST_LOOK)
        if len(texts) > _FIRST_LOOK:
            self._explore(len(texts))

    def _explore(self, rows: int) -> None:
        while True:
            paths = self._list_keys(self.texts[:rows])
            fresh = [
                path
                for path in paths
                if path not in self._containers and _words(".".join(path)) in self._interesting
            ]
            if not fresh:
                return
            self._containers += fresh

    def _list_keys(self, texts: pa.Array) -> list[KeyPath]:
        pointers = literals(map(_pointer, self._containers))
        keys = rewritten(self._cursor, texts, f"try(json_keys(text, [{pointers}]))")
        per_container = pc.binary_join(keys.values, "\x1f").fill_null("")
        signatures = pc.binary_join(pa.ListArray.from_arrays(keys.offsets, per_container), "\x1e")
        self._layout_of_row, examples = distinct_rows([signatures])
        layouts = keys.take(examples)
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
        pointers = literals(map(_pointer, closed))
        heads = f"list_transform(try(json_extract_string(text, [{pointers}])), lambda v: v[:8])"
        seen = rewritten(self._cursor, self.texts[:_FIRST_LOOK], heads).drop_null().to_pylist()
        packed = [
            path
            for position, path in enumerate(closed)
            if any(re.match(r'\{\s*"|\[\{"[nv]a', row[position] or "") for row in seen)
        ]
        before = self.texts
        for path in packed:
            self.texts = rewritten(self._cursor, self.texts, _unpacked(path))
        return not self.texts[:_FIRST_LOOK].equals(before[:_FIRST_LOOK])

    def bind(self, steps: Steps, names: Sequence[str]) -> tuple[str, list[str]]:
        paths = [path for name in names for path in self._paths[name]]
        pointers = literals(["/", *map(_pointer, paths)])
        found = steps.let(f"try(json_extract_string(text, [{pointers}]))")
        slot = {path: f"{found}[{position}]" for position, path in enumerate(paths, 2)}
        values = [f"coalesce({', '.join(map(slot.__getitem__, self._paths[n]))})" for n in names]
        return f"{found} IS NOT NULL", values

    def listing(self, entry: Callable[[str], str | None]) -> pa.Array:
        entries = pa.array([f"{each}," if each else "" for each in map(entry, self._key_names)])
        bounds = np.searchsorted(self._layout_of_key, np.arange(self._layout_count + 1))
        lists = pa.ListArray.from_arrays(bounds, entries.cast(pa.string()).take(self._key_codes))
        return pa.DictionaryArray.from_arrays(self._layout_of_row, pc.binary_join(lists, ""))

    def has_children(self, name: str) -> bool:
        return name in self._parents


def _unpacked(path: KeyPath) -> str:
    pointer = literal(_pointer(path))
    value = f"json_extract_string(text, {pointer})"
    pairs = f"""from_json({value}, '[{{"name": "VARCHAR", "value": "VARCHAR"}}]')"""
    members = f"list_transform({pairs}, lambda p: to_json(p.name) || ':' || to_json(p.value))"
    content = case(
        [
            (f"{value} ^@ '{{'", value),
            (f"{value} ^@ '['", f"'{{' || array_to_string({members}, ',') || '}}'"),
        ],
        "'null'",
    )
    dotted = literal("$" + "".join(f'."{key}"' for key in path))
    return f"coalesce(try(json_replace(text::JSON, {dotted}, ({content})::JSON)), text)"
