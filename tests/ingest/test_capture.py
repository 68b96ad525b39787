import base64
import hashlib

import pytest

from gateaudit.audit.opening import open_snapshot
from tests.helpers import combined, native, policy_of, rows_of, write


def fingerprint(secret):
    return hashlib.sha256(secret.encode()).hexdigest()[:16]


def basic(pair):
    return {"request_headers": {"Authorization": "Basic " + base64.b64encode(pair).decode()}}


@pytest.mark.parametrize(
    ("record", "caller", "kind"),
    [
        ({"caller": "ada", "token": "abc123"}, "ada", "name"),
        ({"token": "abc123"}, fingerprint("abc123"), "token"),
        ({"request_headers": {"authorization": "bearer abc123"}}, fingerprint("abc123"), "token"),
        ({"request_headers": {"X-API-Key": ["abc123"]}}, fingerprint("abc123"), "token"),
        ({"path": "/?api_key=abc123"}, fingerprint("abc123"), "token"),
        (basic(b"abc123:"), fingerprint("abc123"), "token"),
        (basic(b":abc123"), fingerprint("abc123"), "token"),
        (
            {
                "request_headers": {
                    "Authorization": "AWS4-HMAC-SHA256 Credential=AKID/2026, Signature=1"
                }
            },
            fingerprint("AKID"),
            "token",
        ),
        ({"caller": "abc12345", "token": "abc12345"}, fingerprint("abc12345"), "token"),
        ({"request_headers": {}}, None, "guest"),
        ({"token": None}, None, "guest"),
        ({"http_x_api_key": ""}, None, "guest"),
        ({}, None, "unknown"),
        ({"request_headers": None}, None, "unknown"),
        ({"http_user_agent": "curl"}, None, "unknown"),
        ({"request_headers": {"Authorization": "REDACTED"}}, None, "unknown"),
        ({"request_headers": {"Authorization": "Bearer ***"}}, None, "unknown"),
        ({"token": "[FILTERED]"}, None, "unknown"),
    ],
)
def test_who_called(record, caller, kind):
    [row] = rows_of(native(record))
    assert (row["caller"], row["caller_kind"]) == (caller, kind)


def test_a_line_without_a_token_is_a_guest_only_where_others_have_one():
    assert [r["caller_kind"] for r in rows_of(native({"token": "abc"}, {}))] == ["token", "guest"]
    assert [r["caller_kind"] for r in rows_of(native({"caller": "ada"}, {}))] == ["name", "unknown"]


def test_a_basic_user_is_a_name_only_on_request():
    log = combined(1).replace("- -", "- ada")
    assert rows_of(log)[0]["caller"] == fingerprint("ada")
    assert rows_of(log, basic_user_is_name=True)[0]["caller"] == "ada"


@pytest.mark.parametrize(
    ("hops", "address"),
    [(0, "10.0.0.1"), (1, "192.0.2.7"), (2, "198.51.100.6"), (9, "198.51.100.6")],
)
def test_forwarded_addresses_are_trusted_hop_by_hop(hops, address):
    record = {
        "client_ip": "10.0.0.1:4000",
        "request_headers": {"X-Forwarded-For": "198.51.100.6, 192.0.2.7"},
    }
    assert rows_of(native(record), trusted_proxies=hops)[0]["client_ip"] == address


def test_ids_collapse_and_words_do_not():
    routes = {
        "/v1/users/17/orders/9/4": "/v1/users/{id}/orders/{id}/{id}",
        "/v2/a/3F2B8C1E-5D4A-4B6F-9A7C-1E2D3C4B5A69/": "/v2/a/{id}/",
        "/blobs/d41d8cd98f00b204e9800998ecf8427e.json": "/blobs/{id}",
        "/items/507f1f77bcf86cd799439011": "/items/{id}",
        "/customers/cus_NffrFe4fNV2Hib": "/customers/{id}",
        "/reports/17.csv?x=1": "/reports/{id}.csv",
        **dict.fromkeys([words := "/oauth2/2fa/sha256/payment-methods-overview"], words),
        "/GetCustomerAccountBalanceV2": "/GetCustomerAccountBalanceV2",
        "/": "/",
    }
    assert [row["route"] for row in rows_of(native(*({"path": each} for each in routes)))] == list(
        routes.values()
    )


@pytest.mark.parametrize(
    ("record", "state"),
    [
        ({"response_body": '{"a": 1}'}, "whole"),
        ({"response_body": {"a": 1}, "response_bytes": 900}, "whole"),
        ({"response_body": "plain"}, "whole"),
        ({"response_body": "", "response_bytes": 0}, "whole"),
        ({"response_body": '{"a": 1', "response_bytes": 7}, "text"),
        ({"response_body": '{"a": 1'}, "cut"),
        ({"response_body": "plain", "response_bytes": 900}, "cut"),
        ({"response_body": "\x1f\x08\x00"}, "binary"),
        ({"response_body": "", "response_bytes": 900}, None),
        ({"response_body": ""}, None),
        ({"response_body": "[REDACTED]"}, None),
        ({}, None),
    ],
)
def test_whether_a_body_is_whole(record, state):
    assert rows_of(native(record))[0]["response_body_state"] == state


def test_the_shape_keeps_types_and_hides_keys_that_are_data():
    [row] = rows_of(native({"response_body": {"sum": 1.5, "by": {"ada@example.org": True}}}))
    assert row["response_shape"] == '{"sum":"DOUBLE","by":{"{id}":"BOOLEAN"}}'


def test_hashes_differ_between_stores():
    log = native({"method": "POST", "request_body": "a"})
    assert rows_of(log)[0]["request_body_hash"] != rows_of(log)[0]["request_body_hash"]


@pytest.mark.parametrize(
    ("time", "resolution"),
    [("2026-05-04T10:00:00Z", 10**6), ("2026-05-04T10:00:00.000Z", 1000), (1800000000.000123, 1)],
)
def test_resolution_is_recorded(time, resolution):
    assert rows_of(native({"time": time}))[0]["resolution_us"] == resolution


@pytest.mark.parametrize(
    ("field", "value", "is_shown"),
    [
        ("jwt_sub", "acme", True),
        ("jwt_claim_client_id", "acme", True),
        ("jwt_sub", "Zk3jd8Qp0aLmN7xYw2Rt5vB9", False),
        ("jwt_sub", "the-key-itself", False),
        ("jwt", "acme", False),
        ("jwt_sub_secret", "acme", False),
        ("secret_token_user", "acme", False),
    ],
)
def test_a_claim_names_the_caller_unless_it_may_be_a_secret(field, value, is_shown):
    log = write("test.log", native({field: value, "token": "the-key-itself"}))
    policy = policy_of(identity={"caller": f"field:{field}"})
    [column] = (each.column for each in policy.identity.probes().values())
    with open_snapshot([log], policies=[policy], limits_only=True) as snapshot:
        kept = snapshot.database.row(f'SELECT "{column}" AS name FROM requests')["name"]
    assert kept == (value if is_shown else fingerprint(value))


def test_each_record_keeps_its_own_header_names():
    sent = [{"A": "1"}, {"B": "1", "A": "1"}, {}, None, {"A": "2"}]
    rows = rows_of(native(*({"request_headers": each} for each in sent)))
    assert [row["request_header_names"] for row in rows] == [",a,", ",b,a,", ",", ",", ",a,"]
    assert [row["request_headers_logged"] for row in rows] == ["*", "*", "*", None, "*"]
