"""What only large logs go through must give exactly what the plain way gives."""

import json
import random
import re
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gateaudit.audit.loading import presets
from gateaudit.audit.opening import capture_for_store, ingest_logs
from gateaudit.core import dictionaries
from gateaudit.ingest.capture import sieve
from gateaudit.ingest.capture.outlines import outlines
from gateaudit.ingest.parse import json_records, skeletons
from gateaudit.ingest.parse.skeletons import Cut, typed_skeletons
from gateaudit.ingest.parse.spans import Spans
from gateaudit.store import transaction
from gateaudit.store.plan import Secret

CASES = Path(__file__).parent.parent / "cases"
LOGS = [
    *sorted(CASES.glob("formats/*.*l*")),
    *sorted(CASES.glob("contract/*.jsonl")),
    *sorted(CASES.glob("reported/audit-*/access.log")),
    CASES / "shop/json.log.gz",
    CASES / "recordings/nginx-bodies/text.log.gz",
]
_SCALARS = [
    *("0", "-0", "7", "-12", "1.50", "1.0", "-0.0", "0.000001", "1e3", "1E-2", "2.5e+10", "1e999"),
    *("9" * 18, "9" * 19, "9" * 25, "-" + "9" * 19, "0." + "9" * 19, "1." + "0" * 18 + "1"),
    *("0.30000000000000004", "123456789012345678.5", "true", "false", "null", '""', '"-"'),
    *('"null"', '"1.0"', r'"a\"b\\"', r'"\/\b\f\n\r\t"', r'"\u00e9\u0022"', '"é\x7f€"'),
    *(r'"\ud83d\ude00"', r'"\u0000"', '"' + "x" * 31 + '"', '"' + "x" * 32 + r'\\"'),
]
_KEYS = ['"a"', '"b"', '"c"', '""', r'"\u0061"', r'"d\"/~"', '"' + "k" * 40 + '"']
_DAMAGE = [*'{}[]",:\\ \t\n\x01-+.e0ut', "NaN", r"\ud800", r"\udc00", r"\u12", "//", ""]


def some_json(chance, depth=0):
    space = chance.choice(["", "", "", " "])
    kind, count = chance.random(), chance.randrange(4)
    if depth and (kind < 0.55 or depth > 3):
        return chance.choice(_SCALARS)
    items = [some_json(chance, depth + 1) for _ in range(count)]
    if depth and kind < 0.75:
        return f"[{f',{space}'.join(items + items[-1:] * chance.randrange(3))}]"
    return "{" + ",".join(f"{space}{chance.choice(_KEYS)}{space}:{space}{e}" for e in items) + "}"


@pytest.fixture(scope="module")
def documents():
    chance, found = random.Random(5), []
    for _ in range(30_000):
        text = some_json(chance, chance.random() < 0.1)
        if chance.random() < 0.4:
            at = chance.randrange(len(text) + 1)
            text = text[:at] + chance.choice(_DAMAGE) + text[at + chance.randrange(3) :]
        found.append(text)
    return pa.array([*found, "[" * 70 + "]" * 70, "", None, " ", '"', "-", "1 2", "{} "])


def asked(expression, texts):
    rows = duckdb.from_arrow(pa.table({"text": texts})).project(f"try({expression})")
    return [each for (each,) in rows.fetchall()]


def test_a_cut_has_the_values_that_duckdb_reads(documents):
    cut = Cut(documents)
    is_valid = asked("json_valid(text)", documents)
    assert all(valid for valid, known in zip(is_valid, cut.is_understood, strict=True) if known)
    assert cut.is_understood.sum() > 0.85 * sum(filter(None, is_valid))
    paths = [(), ("a",), ("b",), ("k" * 40,), ("a", "b"), ("c", "a", "b"), ('d"/~',)]
    for path, (values, is_json) in zip(paths, cut.values(paths), strict=True):
        parsed = asked("json_extract_string(text, '$')", values)
        found = pc.if_else(is_json, pa.array(parsed, pa.string()), values)
        pointer = "".join("/" + e.replace("~", "~0").replace("/", "~1") for e in path) or "$"
        expected = pa.array(asked(f"json_extract_string(text, '{pointer}')", documents))
        known = cut.is_understood
        assert found.filter(known).to_pylist() == expected.filter(known).to_pylist()


def test_a_typed_skeleton_has_the_shape_and_outline_of_its_text(documents, monkeypatch):
    monkeypatch.setattr(skeletons, "COMPILE_FROM_BYTES", 0)
    found = typed_skeletons(documents).dictionary_decode()
    assert pc.not_equal(found, documents).true_count > len(documents) / 3
    for expression in ("json_valid(text)", "json_structure(text)"):
        assert asked(expression, found) == asked(expression, documents)
    own, expected = (outlines(pa.array(asked("json(text)", e))) for e in (found, documents))
    assert own.to_pylist() == expected.to_pylist()


_PATTERNS = [
    *(r"^ab", r"b$", r"\bak\b", r"\Bs", r"a\sb", r"a\Sb", r"a[^\s]{2}b", r"(?i)sk", r"(?i:\wk)b"),
    *(r"a.b", r"^.{3}$", r"\Aab", r"b\z", r"(?s)a.b", r"(?i)я", r"\pL\d", r"[^a]\n", r"a{,2}"),
    *(
        Secret("1|ab", standalone=True).detector,
        r"[[:upper:]]1",
        r"(?P<name>a+?)1",
        r"a\W1",
        r"\x61\x62",
    ),
]


@pytest.mark.parametrize("pattern", _PATTERNS)
def test_the_sieve_loses_no_match(pattern, monkeypatch):
    monkeypatch.setattr(sieve, "SIFT_FROM_BYTES", 0)
    monkeypatch.setattr(sieve, "_PIECE_BYTES", 20_000)
    chance, signs = random.Random(pattern), [*"aabbskS1 \n\v\rяЯ\u212a\u017f😀", "{,2}"]
    texts = ["".join(chance.choices(signs, k=chance.randrange(6))) for _ in range(6000)]
    # Most are dull, or there would be so many hits that the sieve gave up.
    texts = pa.array([e for each in texts for e in (each, *["----"] * 12, None)])[1:]
    expected = pc.match_substring_regex(texts, pattern)
    assert expected.true_count
    assert sieve.matching(texts, [pattern]).equals(expected)


def test_the_sieve_takes_every_pattern_of_the_presets():
    patterns = tuple(each.pattern for each in capture_for_store(presets()).searches)
    assert all(map(sieve._READ_ALIKE.fullmatch, patterns))
    assert sieve._engine(patterns) is not None


@settings(max_examples=200)
@given(st.lists(st.text('"é ab' + "-" * 3, max_size=150), min_size=1, max_size=8))
def test_spans_work_as_texts_do(lines):
    spans = Spans.of(pa.array(["cut off", *lines])[1:])
    before, is_found, after = spans.partition('"')
    every = is_found | True
    parts = zip(before.texts(every).to_pylist(), after.texts(every).to_pylist(), strict=True)
    assert list(parts) == [each.partition('"')[::2] for each in lines]
    assert after.count(" ").tolist() == [each.partition('"')[2].count(" ") for each in lines]
    fits, inner = spans.between("a", "é")
    expected = [found and found[1] for found in (re.fullmatch("a(.*)é", e) for e in lines)]
    assert inner.texts(fits).to_pylist() == expected


def stored(logs, store):
    ingest_logs(logs, store, policies=presets())
    files = sorted(Path(store).glob("*.parquet"))
    rows = [row for each in files for row in pq.read_table(each).to_pylist()]
    return sorted(
        json.dumps({n: e for n, e in sorted(row.items()) if e is not None}, default=str)
        for row in rows
    )


@pytest.mark.parametrize("log", LOGS, ids=lambda each: each.name)
def test_a_log_is_stored_alike_with_every_short_cut_and_with_none(log, monkeypatch):
    monkeypatch.setattr(transaction.secrets, "token_hex", lambda _: "same")
    with monkeypatch.context() as plain:
        for module in (skeletons, json_records):
            plain.setattr(module, "is_worth_compiling", lambda _: False)
        plain.setattr(dictionaries, "ENCODE_FROM_ROWS", 10**9)
        expected = stored([log], "plain")
    monkeypatch.setattr(skeletons, "COMPILE_FROM_BYTES", 0)
    monkeypatch.setattr(json_records, "_LEAST_REPEATS", 0)
    monkeypatch.setattr(sieve, "SIFT_FROM_BYTES", 0)
    monkeypatch.setattr(dictionaries, "ENCODE_FROM_ROWS", 0)
    assert stored([log], "quick") == expected


def test_no_dictionary_keeps_what_no_stored_request_has(monkeypatch):
    monkeypatch.setattr(dictionaries, "ENCODE_FROM_ROWS", 0)
    key = "own-credential-8841"

    def line(time, content_type):
        headers = {"request_headers": {"X-API-Key": key}}
        headers["response_headers"] = {"Content-Type": content_type}
        return json.dumps({"time": time, "method": "GET", "path": "/a", "status": 200} | headers)

    usual = [line(f"2026-05-04T10:00:{n:02}Z", "text/plain") for n in range(50)]
    odd = [line("2026-05-04T10:01:00Z", f"text/{key}"), line("soon", "text/rejected")]
    for name, last in zip(("echo", "reject"), odd, strict=True):
        Path(name).write_text("\n".join([*usual, last, ""]))
        ingest_logs([name], f"{name}.store")
        [segment] = Path(f"{name}.store").glob("requests-*.parquet")
        [kinds] = pq.read_table(segment, read_dictionary=["response_content_type"])[
            "response_content_type"
        ].chunks
        assert set(kinds.dictionary.to_pylist()) - {"text/***"} == {"text/plain"}
