"""Doing costly work once for each distinct value: logs repeat callers, routes and body shapes."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gateaudit.core.arrays import Columns, columns_of, has_values
from gateaudit.core.dictionaries import Codes, decoded, is_each_used, is_encoded, spread
from gateaudit.core.evaluation import evaluate
from gateaudit.core.sql import NULL, Database, Sql, column

_KEY = "all inputs"
_MOST_REMEMBERED_BYTES = 4 << 20


def distinct_rows(columns: Sequence[pa.Array]) -> tuple[Codes, Codes]:
    """Numbers the distinct rows. Returns each row's number, and one example row for each."""
    first, *others = [each for each in columns if has_values(each)] or columns[:1]
    codes, count = _encoded(first)
    for other in others:
        more, more_count = _encoded(other)
        if more_count > 1 and not _follows(more, codes, count):
            codes, count = _encoded(pa.array(codes.astype(np.int64) * more_count + more))
    return codes, _examples(codes, count)


def _examples(codes: Codes, count: int) -> Codes:
    examples = np.empty(count, np.int32)
    examples[codes] = np.arange(len(codes), dtype=np.int32)
    return examples


def _follows(more: Codes, codes: Codes, count: int) -> bool:
    """Whether rows that are alike so far are alike in this too. It is quicker than hashing."""
    return np.array_equal(more.take(_examples(codes, count)).take(codes), more)


def _encoded(values: pa.Array) -> tuple[Codes, int]:
    if is_encoded(values):
        count = len(values.dictionary)
        codes = np.asarray(values.indices.fill_null(count).to_numpy(), np.int32)
        count += bool(values.null_count)
        if is_each_used(codes, count):
            return codes, count
        values = values.indices
    encoded = pc.dictionary_encode(values, null_encoding="encode")
    return encoded.indices.to_numpy(), len(encoded.dictionary)


class Inputs:
    """The columns that a query reads. One that is missing, or has no value, is a constant NULL."""

    def __init__(self, columns: Columns) -> None:
        self._filled = {name for name, each in columns.items() if has_values(each)}

    def __getitem__(self, name: str) -> Sql:
        return column(name) if name in self._filled else NULL


Formula = Callable[[Inputs], Mapping[str, Sql]]
"""Says how to compute some named columns from the inputs."""


def compute(database: Database, inputs: Columns, formula: Formula) -> Columns:
    """Results that could only be NULL are left out."""
    outputs = {name: each for name, each in formula(Inputs(inputs)).items() if not each.is_absent}
    return {name: decoded(each) for name, each in evaluate(database, inputs, outputs).items()}


def compute_where(
    database: Database, needed: pa.Array, inputs: Columns, formula: Formula
) -> Columns:
    """For slow work that few rows need. The other rows get NULL."""
    found = compute(database, {name: each.filter(needed) for name, each in inputs.items()}, formula)
    return {
        name: pc.replace_with_mask(pa.nulls(len(needed), each.type), needed, each)
        for name, each in found.items()
    }


def distinct(inputs: Columns) -> tuple[Columns, Codes]:
    codes, examples = distinct_rows(list(inputs.values()))
    return {name: each.take(examples) for name, each in inputs.items()}, codes


class PerDistinct:
    """A formula that is computed once for each distinct input, however many blocks repeat it."""

    def __init__(self, formula: Formula, prepare: Callable[[Columns], Columns] = dict) -> None:
        """`prepare` can add inputs that SQL cannot compute."""
        self._formula, self._prepare = formula, prepare
        self._known = pa.table({_KEY: pa.array([], pa.string())})

    def __call__(self, database: Database, inputs: Columns) -> Columns:
        values, codes = distinct(inputs)
        texts = [each.cast(pa.string()) for each in values.values()]
        keys = pc.binary_join_element_wise(
            *texts, "\0", null_handling="replace", null_replacement="\1"
        )
        known = self._known
        fresh = pc.invert(pc.is_in(keys, known[_KEY]))
        if fresh.true_count:
            values = self._prepare({name: each.filter(fresh) for name, each in values.items()})
            found = pa.table({_KEY: keys.filter(fresh), **compute(database, values, self._formula)})
            known = pa.concat_tables([known, found], promote_options="default").combine_chunks()
            # Threads may overwrite each other's additions, which only costs repeating them.
            if known[_KEY].nbytes < _MOST_REMEMBERED_BYTES:
                self._known = known
        results = known.drop_columns(_KEY).take(pc.index_in(keys, known[_KEY]))
        return {name: spread(each, codes) for name, each in columns_of(results).items()}
