"""The columns of a segment. docs/store.md says what each means."""

from pathlib import Path

DEFAULT_STORE = Path(".gateaudit")
RECORD_BITS = 40
"""A request's id is its source's rank, shifted by this, plus its record number."""

STORED_COLUMNS = {
    "source": "INTEGER",
    "record": "BIGINT",
    "line": "BIGINT",
    "time": "TIMESTAMPTZ",
    "caller": "VARCHAR",
    "caller_kind": "VARCHAR",
    "token": "VARCHAR",
    "auth_scheme": "VARCHAR",
    "tier": "VARCHAR",
    "client_ip": "VARCHAR",
    "method": "VARCHAR",
    "host": "VARCHAR",
    "path": "VARCHAR",
    "query": "VARCHAR",
    "route": "VARCHAR",
    "url_hash": "VARCHAR",
    "url_secret": "VARCHAR",
    "status": "SMALLINT",
    "duration_ms": "DOUBLE",
    "request_id": "VARCHAR",
    "correlation_id": "VARCHAR",
    "error_code": "VARCHAR",
    "request_bytes": "BIGINT",
    "request_body_bytes": "BIGINT",
    "response_bytes": "BIGINT",
    "request_header_names": "VARCHAR",
    "request_headers_logged": "VARCHAR",
    "response_header_names": "VARCHAR",
    "response_headers_logged": "VARCHAR",
    "request_content_type": "VARCHAR",
    "response_content_type": "VARCHAR",
    "retry_after_s": "DOUBLE",
    "body_retry_after_s": "DOUBLE",
    "advertised_limit": "INTEGER",
    "advertised_remaining": "INTEGER",
    "request_body_state": "VARCHAR",
    "request_body_hash": "VARCHAR",
    "response_body_state": "VARCHAR",
    "response_shape": "VARCHAR",
    "response_keys": "VARCHAR",
    "response_has_bom": "BOOLEAN",
    "response_is_utf8": "BOOLEAN",
}
REJECT_COLUMNS = {"source": "INTEGER", "record": "BIGINT", "line": "BIGINT", "reason": "VARCHAR"}
