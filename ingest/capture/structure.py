"""The shape and the keys of a body, without the keys that are data: ids, addresses or tokens."""

from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from gateaudit.core.arrays import Columns, has_values
from gateaudit.core.dictionaries import decoded, for_each_value
from gateaudit.core.distinct import Inputs, PerDistinct, compute
from gateaudit.core.sql import TRUE, Database, Sql, call, concat, joined, list_of, mapped, sql, when
from gateaudit.ingest.capture.masking import Masker
from gateaudit.ingest.capture.randomness import UUID, without_random
from gateaudit.ingest.capture.routes import STANDARD
from gateaudit.store.hashing import keyed_hash
from gateaudit.store.keys import HIDDEN_NAMES, KEY_SEPARATORS
from gateaudit.store.outline import UNKNOWN

STRUCTURE_INPUTS = ("shape", "loose_keys", "header_keys")
_KEY = r'"((?:[^"\\]|\\.)*)":'
_DATA_LIKE = r"(?:\d\D*){3}|.@|.{65}|[/=+*\\]"
_NAME_LIKE = r"[A-Za-z]{3}[_ .-]|[_ .-][A-Za-z]{3}|[a-z]{3}[A-Z][a-z]{2}"
_TOO_DEEP = r'(?:\{"[^"]*":|\[){100}'


def is_data_like(name: Sql) -> Sql:
    is_a_standard = name.matches(rf"^(?:[A-Za-z]{{2,}}[_.-]?)?{STANDARD}(?:[_.-]?[A-Za-z]{{2,}})*$")
    return name.matches(_DATA_LIKE) & ~is_a_standard


def structures(database: Database, masker: Masker) -> PerDistinct:
    """From `STRUCTURE_INPUTS` to `response_shape` and `response_keys`."""
    return PerDistinct(
        partial(_kept_structure, hash_key=masker.hash_key),
        partial(_with_masked_keys, database=database, masker=masker),
    )


def _with_masked_keys(inputs: Columns, database: Database, masker: Masker) -> Columns:
    """Adds `shown`: the shape and the loose keys, with every secret among them masked."""

    def masked(given: Inputs) -> dict[str, Sql]:
        return {"shown": masker.mask_known(joined(" ", [given["shape"], given["loose_keys"]]))}

    return inputs | {"shown": without_random(compute(database, inputs, masked)["shown"])}


def _kept_structure(inputs: Inputs, hash_key: str) -> dict[str, Sql]:
    def is_hidden(name: Sql) -> Sql:
        return is_data_like(name) | ~inputs["shown"].contains(concat('"', name, '":'))

    def entry(name: Sql, hidden: Sql) -> Sql:
        plain = name.lower().substitute(KEY_SEPARATORS, "")
        hashed = concat("#", keyed_hash(hash_key, plain))
        # Without a header row, a table's first row is data, so none of its cells is ever shown.
        may_be_a_name = (
            hidden if hidden.is_constant else name.matches(_NAME_LIKE) & ~name.matches(f"{UUID}|@")
        )
        return when(
            hidden,
            when(may_be_a_name, list_of([hashed, HIDDEN_NAMES]), list_of([hashed])),
            list_of([plain]),
        )

    names = joined(" ", [inputs["shape"], inputs["loose_keys"]]).extract_all(_KEY)
    entries = sql(
        "list_sort(list_distinct(flatten(list_concat({}, {}))))",
        mapped(names, lambda name: entry(name, is_hidden(name))),
        mapped(inputs["header_keys"].extract_all(_KEY), lambda name: entry(name, TRUE)),
    )
    pieces = inputs["shape"].extract_all(rf'{_KEY}|"[A-Z]+"|[^"]+', 0)
    hidden = mapped(
        pieces,
        lambda each: when(each.ends_with('":') & is_hidden(each.items(2, -3)), '"{id}":', each),
    )
    shape = hidden.join("").shared()
    return {
        "response_shape": when(call("json_valid", shape) & ~shape.matches(_TOO_DEEP), shape),
        "response_keys": concat(",", entries.join(",").shared().unless(""), ","),
    }


def masked_outlines(database: Database, structure: PerDistinct, outlines: pa.Array) -> pa.Array:
    """With the same keys hidden as in a shape."""

    def masked(values: pa.Array) -> pa.Array:
        inputs = dict.fromkeys(STRUCTURE_INPUTS, pa.nulls(len(values), pa.string()))
        found = decoded(structure(database, inputs | {"shape": values})["response_shape"])
        return pc.if_else(values.is_valid(), found.fill_null(str(UNKNOWN)), None)

    return (
        for_each_value(masked, pc.dictionary_encode(outlines)) if has_values(outlines) else outlines
    )
