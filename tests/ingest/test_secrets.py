import base64
import random
import string
from pathlib import Path

import pyarrow as pa
import pytest

from gateaudit.ingest.capture.randomness import without_random
from tests.helpers import ROOT, cli, native, query, rows_of, text_of_store, write

LOWER, UPPER, DIGITS = string.ascii_lowercase, string.ascii_uppercase, string.digits
ALPHABETS = {
    "base62": LOWER + UPPER + DIGITS,
    "base64url": LOWER + UPPER + DIGITS + "-_",
    "base64": LOWER + UPPER + DIGITS + "+/",
    "base58": "".join(each for each in LOWER + UPPER + DIGITS if each not in "0OIl"),
    "base36": LOWER + DIGITS,
    "base32": UPPER + "234567",
    "capitals and digits": UPPER + DIGITS,
    "hex": DIGITS + "abcdef",
    "capital hex": DIGITS + "ABCDEF",
    "letters": LOWER + UPPER,
    "small letters": LOWER,
    "capitals": UPPER,
    "digits": DIGITS,
}


def share_kept(texts):
    paths = [f"/reset/{each}" for each in texts]
    masked = without_random(pa.array(paths)).to_pylist()
    return sum(map(str.__eq__, paths, masked)) / len(paths)


@pytest.mark.parametrize("alphabet", ALPHABETS)
def test_under_one_in_a_hundred_random_tokens_is_kept(alphabet):
    rng = random.Random(alphabet)
    for length in (20, 22, 24, 32, 40, 64):
        tokens = ["".join(rng.choices(ALPHABETS[alphabet], k=length)) for _ in range(4000)]
        assert share_kept(tokens) < 0.01, length


@pytest.mark.parametrize(
    "join",
    [
        "-".join,
        "_".join,
        "/".join,
        lambda words: words[0] + "".join(map(str.title, words[1:])),
        lambda words: "_".join(words).upper(),
        lambda words: "-".join([*words, "2024", "10"]),
    ],
    ids=["slug", "snake", "path", "camel", "constant", "dated"],
)
def test_under_one_in_a_hundred_names_made_of_words_is_hidden(join):
    prose = " ".join(each.read_text("utf-8") for each in sorted((ROOT / "docs").glob("*.md")))
    words = sorted({e for e in prose.lower().split() if e.isascii() and e.isalpha() and len(e) > 2})
    rng = random.Random(1)
    names = [join(rng.choices(words, k=rng.randrange(3, 7))) for _ in range(4000)]
    assert share_kept([each for each in names if len(each) >= 20]) > 0.99


def test_ordinary_text_stays():
    urls = [
        "/v1/iso20022/messages",
        "/api/2024-10/products",
        "/blog/how-to-rotate-your-api-keys-in-2025",
        "/rpc/getCustomerAccountBalanceHistory",
        "/v1/items?sort_key=name&country_code=DE",
        "/v1/events?since=1780999204&until=1780999204862",
        "/v1/events?since=2026-05-04T10:00:00Z&fields=id,created_at,customer.name",
        "/v1/items/3f2b8c1e-5d4a-4b6f-9a7c-1e2d3c4b5a69",
    ]
    rows = rows_of(native(*({"path": e, "request_id": "40702810900000054321"} for e in urls)))
    assert ["?".join(filter(None, (each["path"], each["query"]))) for each in rows] == urls
    assert [each["route"] for each in rows[:2]] == urls[:2]
    assert rows[0]["request_id"] == "40702810900000054321"


KEY, UUID = "Ab3dEf6hIj9k", "3f2a9c1e-7b4d-4e8a-9c3f-1a2b3c4d5e33"


def basic(pair):
    return {"Authorization": f"Basic {base64.b64encode(pair.encode()).decode()}"}


def warning(text):
    return {"response_headers": {"Warning": f"299 - {text}"}}


def test_no_form_of_a_credential_and_no_personal_number_is_stored_or_shown():
    planted = {
        KEY: {"path": f"/x?api_key={KEY}", **warning(f"{KEY} is deprecated")},
        UUID: {"path": f"/keys/{UUID}", "request_headers": basic(f"{UUID}:")},
        "svc-user-77": {
            "request_headers": basic("svc-user-77:pass-word-88"),
            **warning("svc-user-77"),
        },
        "pass-word-99": {"request_headers": basic("a:pass-word-99"), "request_id": "pass-word-99"},
        "Hunter2kk": {"path": "/proxy/https://svc:Hunter2kk@h.test/x"},
        "Hunter2bb": {"path": "/login?user=bob&pw=Hunter2bb"},
        "Zx81Kq02Lm93Np74Rs65Tv": {"user": "Bearer Zx81Kq02Lm93Np74Rs65Tv"},
        "dave@example.test": warning("dave@example.test is over quota"),
        "5500005555555559": warning("card 5500005555555559 expires"),
        "XkqPzLmWnRbTvYcHsJdGfQaE": {"path": "/services/T0A/B0B/XkqPzLmWnRbTvYcHsJdGfQaE"},
    }
    log = write("log", native(*(e | {"response_body": {"ssn": 1}} for e in planted.values())))
    policy = write("policy.yaml", "rules: {leak.field: {fields: ssn}}")
    files = ["-o", "out/r.html", "-o", "out/r.json", "--write-baseline", "out/b.json"]
    Path("out").mkdir()
    result = cli("audit", log, "--store", "store", "-p", policy, *files, "--trace-sql")
    assert result.code == 1 and len(query("SELECT id FROM requests")) == len(planted)
    everything = result.out + result.err + text_of_store() + text_of_store("out")
    assert [each for each in planted if each in everything] == []


def test_joined_csv_files_are_each_read_by_their_own_header():
    rows = ["time,caller,token,path,status", "2026-05-04T10:00:00Z,acme,sEcretKey12345,/a,200"]
    rows += ["time,token,caller,path,status", "2026-05-04T10:00:01Z,sEcretKey12345,acme,/b,200"]
    found = rows_of("\n".join(rows) + "\n", "SELECT DISTINCT caller, token FROM requests", "a.csv")
    assert [each["caller"] for each in found] == ["acme"]


def test_a_mapping_whose_captures_do_not_fit_is_refused():
    line = (
        "192.0.2.1:5000 [04/May/2026:10:00:00.000] web api/a 0/0/0/1/1 200 5 - - ---- 1/1/0/0/0 "
        '0/0 {sEcretKey12345|api.test|curl} "GET /a HTTP/1.1"\n'
    )
    mapping = write("mapping.yaml", "format: haproxy\nrequest_captures: [Host, X-Api-Key]\n")
    result = cli("ingest", write("log", line * 3), "--store", "store", "--log-format", mapping)
    assert result.code == 2 and "captured" in result.err
    assert "secretkey" not in (result.err + text_of_store()).lower()
