import itertools
import random

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateaudit.core.evaluation import evaluate
from gateaudit.core.memo import Memo
from gateaudit.core.sql import (
    FALSE,
    NULL,
    TRUE,
    Database,
    all_of,
    any_of,
    call,
    case,
    column,
    concat,
    first_of,
    identifier,
    literal,
    mapped,
    select,
    sql,
    verbatim,
    when,
)
from gateaudit.core.sql.grouping import select_by_kind


@pytest.fixture(scope="module")
def database():
    with Database() as opened:
        yield opened


def test_an_expression_knows_its_columns_and_whether_it_is_constant():
    a, b = column("a"), column("b")
    assert (a.lower().eq("b") & b.is_null()).columns == {"a", "b"}
    assert mapped(a, lambda item: item + b).columns == {"a", "b"}
    assert (call("lower", NULL).eq(a) + 1).is_absent
    assert (a & FALSE).is_always(False) and (a | TRUE).is_always(True)
    assert (a & TRUE) is a and not (a & NULL).is_constant
    assert case([(FALSE, a), (NULL, a)], b).columns == {"b"}
    with pytest.raises(TypeError):
        bool(a)


@pytest.mark.parametrize(
    "build",
    [
        lambda a, b, c: all_of([a, b, c]),
        lambda a, b, c: any_of([a, ~b, c]),
        lambda a, b, c: first_of(a, b, c),
        lambda a, b, c: case([(a, b), (b, c)], a),
        lambda a, b, c: (a.is_not_true() & b.is_not_false()) | c.is_null(),
        lambda a, b, c: a.eq(b).or_else(c.is_not_null()),
    ],
)
def test_folding_constants_gives_what_duckdb_would(database, build):
    for values in itertools.product([True, False, None], repeat=3):
        opaque = [sql("CAST({} AS BOOLEAN)", each) for each in values]
        row = database.row(
            f"SELECT {build(*map(literal, values))} AS folded, {build(*opaque)} AS computed"
        )
        assert row["folded"] is row["computed"], values


@given(text=st.text(st.sampled_from(list("'\"\\{}-/*;\n _step1ё"))))
def test_any_text_stays_a_value(database, text):
    same = call("concat", literal(text), "").shared()
    assert database.row(select({"a": same, "b": same.eq(text)}, "range(1)")) == {
        "a": text,
        "b": True,
    }


@pytest.mark.parametrize(("rows", "size"), [(0, 0), (3, 5), (5000, 20), (40, 100_000)])
def test_a_query_row_by_row_keeps_every_row_in_order(rows, size):
    texts = [f"{number}".ljust(size, "'") for number in range(rows)]
    query = select({"text": column("text").replace("'", '"')}, "texts")
    with Database(plans_quickly=True) as database:
        found = database.row_by_row(query, texts=pa.table({"text": pa.array(texts, pa.string())}))
    assert found["text"].to_pylist() == [each.replace("'", '"') for each in texts]


@pytest.mark.parametrize("text", ["", ",", "a", "a,", ",a", "a,,b"])
def test_texts_are_cut_and_joined_as_in_python(database, text):
    own, parts = literal(text), text.split(",")
    outputs = {f"{position}": own.part(",", position) for position in (1, -1, 9)}
    outputs |= {"all": own.split(",").join("+"), "none": own.split(",").items(9).join("+")}
    found = database.row(select(outputs, "range(1)"))
    assert list(found.values()) == [parts[0], parts[-1], "", "+".join(parts), None]


def test_a_shared_expression_is_written_once_however_deep(database):
    value = column("range")
    for _ in range(40):
        value = (value + value).shared()
    query = select({"doubled": value}, "range(1, 2)")
    assert len(query) < 5000 and database.row(query) == {"doubled": 2**40}


def test_a_table_lasts_as_long_as_anything_refers_to_it(database):
    def names():
        return [row["name"] for row in database.rows("SHOW TABLES")]

    condition = database.table_of("evens", "SELECT 2 AS n").holds(literal(2))
    assert database.row(f"SELECT {condition} AS found") == {"found": True}
    assert [name.partition("_")[0] for name in names()] == ["evens"]
    del condition
    assert names() == []


def test_a_memo_forgets_what_was_used_longest_ago():
    memo, made = Memo(2), []
    for key in "abacab":
        memo.get(key, lambda key=key: made.append(key))
    assert made == ["a", "b", "c", "b"]


def test_grouping_first_gives_the_same_totals():
    chance = random.Random(3)
    rows = [
        {
            "kind": chance.choice([1, 2, None]),
            "text": chance.choice([None, "a", f"a{chance.random()}", f"b{chance.random()}"]),
            "size": chance.choice([None, chance.randrange(9)]),
            "time": number,
        }
        for number in range(2000)
    ]
    kind, text, size = map(column, ("kind", "text", "size"))
    is_a = text.starts_with("a").shared()
    outputs = {
        "narrow": kind + 1,
        "mixed": when(kind.eq(1) & is_a, 1, when(~is_a | (size > kind), 2)),
        "value": when(kind.eq(2), size % 3),
        "by_item": call("list_bool_or", mapped(text.split("."), lambda each: each.eq("a0"))),
        "own": verbatim("size > 4 AND kind = 1").cast("BOOLEAN"),
    }
    names, table = ", ".join(map(identifier, outputs)), pa.Table.from_pylist(rows)
    plain = select(outputs | {"count": literal(1), "time": column("time")}, "given")
    with Database() as database:
        kinds = select_by_kind(outputs, "given", {"kind"}, "time")
        assert len(database.arrow(kinds, given=table)) < 100
        expected, found = (
            database.rows(
                f"SELECT {names}, sum(count), max(time) FROM ({each}) GROUP BY ALL ORDER BY ALL",
                given=table,
            )
            for each in (plain, kinds)
        )
    assert found == expected


@pytest.mark.parametrize("values", [["a"], [None], ["a", None], ["ab", "it's", "", "\0", None]])
def test_computing_on_a_dictionary_gives_the_same_values(values):
    texts = pa.array(values * 10, pa.string())
    text, other = column("text"), column("other")
    upper = call("upper", text).shared()
    outputs = {
        "alone": upper.or_else("none"),
        "same": first_of(when(other.eq("3"), "three"), text),
        "with_other": concat(upper.items(2), other),
        "test": text.is_null().shared() & other.ne("1"),
    }
    others = {"other": pa.array(map(str, range(len(texts))))}
    with Database() as database:
        expected = database.arrow(
            select(outputs, "given"), given=pa.table(others | {"text": texts})
        )
        found = evaluate(database, others | {"text": texts.dictionary_encode()}, outputs)
    assert {name: each.to_pylist() for name, each in found.items()} == expected.to_pydict()
