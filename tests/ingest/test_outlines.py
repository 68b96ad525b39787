import json

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gateaudit.ingest.capture import outlines as module
from gateaudit.ingest.capture.outlines import outlines

VALUES = st.recursive(
    st.sampled_from([None, True, False, 0, -7, 1.0, 2.5, 1e-9, 1e30, "", 'a"\\', "]:,{ё"]),
    lambda inner: (
        st.lists(inner, max_size=5) | st.dictionaries(st.sampled_from(["a", "b1", '"}']), inner)
    ),
)


def facts(value, path=()):
    """Each path's types, and the keys of each object."""
    if isinstance(value, dict):
        yield path, tuple(value)
        for key, each in value.items():
            yield from facts(each, (*path, key))
    elif isinstance(value, list):
        yield path, "list"
        for each in value:
            yield from facts(each, (*path, 0))
    else:
        yield path, value


def type_of(value):
    if value is None or isinstance(value, bool | str):
        return {type(None): 0, bool: 1, str: 4}[type(value)]
    return 2 if value == int(value) else 3


def typed(value):
    if isinstance(value, dict):
        return {key: typed(each) for key, each in value.items()}
    return list(map(typed, value)) if isinstance(value, list) else type_of(value)


def plain(found):
    """A type that is also null as two facts. A whole number beside a fraction adds nothing."""
    split = {
        (path, each)
        for path, kind in found
        for each in ([kind - 4, 0] if kind in range(5, 9) else [kind])
    }
    return {(path, kind) for path, kind in split if not (kind == 2 and (path, 3) in split)}


def outlines_of(*values):
    texts = [json.dumps(each, separators=(",", ":"), ensure_ascii=False) for each in values]
    return outlines(pa.array([*texts, None])).to_pylist()


@settings(max_examples=150)
@given(st.lists(VALUES, min_size=1, max_size=3))
def test_an_outline_has_every_type_and_set_of_keys_of_its_body_and_no_other(values):
    *found, nothing = outlines_of(*values)
    assert nothing is None
    for value, outline in zip(values, found, strict=True):
        assert plain(facts(json.loads(outline))) == plain(facts(typed(value)))


@pytest.mark.parametrize("from_bytes", [1 << 30, 0], ids=["Python", "compiled"])
def test_items_of_one_kind_are_kept_once_and_too_many_kinds_are_unknown(from_bytes, monkeypatch):
    monkeypatch.setattr(module, "COMPILE_FROM_BYTES", from_bytes)
    items = [{"id": 1, "note": "a"}, {"id": 2}, {"id": 3.5, "note": None}, {"id": "4"}] * 50
    deep = json.loads("[" * 150 + "]" * 150)
    found = outlines_of(items, [{f"k{n}": 1} for n in range(300)], deep, [[], [1], [2, 3]])
    assert found == ['[{"id":3,"note":8},{"id":2},{"id":4}]', "9", "9", "[[],[2]]", None]
