"""The columns of a segment. docs/store.md says what each means."""

from pathlib import Path
from typing import Literal

DEFAULT_STORE = Path(".gateaudit")
RECORD_BITS = 40
"""A request's id is its source's rank, shifted by this, plus its record number."""

MASK = "***"
"""Stands for a secret. Where a value must still be compared, 16 digits of a keyed hash follow."""

Side = Literal["request", "response"]

ALL_LOGGED = "*"
"""In `*_headers_logged`: the log shows every header that is sent."""

# These values can only be settled once the whole file has been read. `source_facts.py` does that.
LOGGED_IF_SEEN = "?"
"""In `*_headers_logged`: the log shows the headers that appear anywhere in its file."""
NO_CREDENTIAL = "absent"
"""In `caller_kind`: a guest if the file shows credentials anywhere, and otherwise unknown."""
EMPTY_BODY = "empty"
"""In `response_body_state`: empty, with no size of 0 to confirm that. It may not be logged."""

LIMITER, DRY_RUN, BACKEND, OTHER = "limiter", "dry_run", "backend", "other"
"""In `refused_by`: the gateway's limiter did, or would have; the error is the backend's, or that of
another part of the gateway, such as a firewall."""

STDERR_MESSAGE = "is a message on the container's stderr"
NEIGHBOURS_MESSAGE = "is a message of another program, such as systemd or a controller"
"""These two are the reasons for a rejected line that cannot have been a request."""
OWN_MESSAGE = "is a message of the gateway itself"
"""Such a line is stored with the rejected ones, so that it has a time, but is not one of them."""

UNREAD = {
    "address": "a client address that is neither an IP address nor a host's name",
    "duration": "a duration that is no number, is in another unit, or is over 30 days",
    "duration_comma": "a duration whose comma could be a decimal sign or group thousands",
    "duration_unit": "a duration with no unit: name it in a mapping, such as `duration_ms: FIELD`",
    "host": "a host that is no name or address",
    "request": "a method or a request line that is not HTTP",
    "size": "a size that is no whole number",
    "status": "a status that is no HTTP status code",
}
"""In `unread`, joined by commas: the values that the log has, but that could not be read."""

STORED_COLUMNS = {
    "source": "INTEGER",
    "capture": "INTEGER",
    "record": "BIGINT",
    "line": "BIGINT",
    "time": "TIMESTAMPTZ",
    "caller": "VARCHAR",
    "caller_kind": "VARCHAR",
    "token": "VARCHAR",
    "auth_scheme": "VARCHAR",
    "tier": "VARCHAR",
    "client_ip": "VARCHAR",
    "forwarded_ip": "VARCHAR",
    "claimed_ip": "VARCHAR",
    "method": "VARCHAR",
    "host": "VARCHAR",
    "path": "VARCHAR",
    "query": "VARCHAR",
    "route": "VARCHAR",
    "operation": "VARCHAR",
    "match_path": "VARCHAR",
    "match_query": "VARCHAR",
    "api_version": "VARCHAR",
    "url_hash": "VARCHAR",
    "url_secret": "VARCHAR",
    "status": "SMALLINT",
    "refused_by": "VARCHAR",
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
    "advertised_reset_s": "DOUBLE",
    "request_body_state": "VARCHAR",
    "request_body_hash": "VARCHAR",
    "response_body_state": "VARCHAR",
    "response_shape": "VARCHAR",
    "response_keys": "VARCHAR",
    "response_has_bom": "BOOLEAN",
    "response_is_utf8": "BOOLEAN",
    "unread": "VARCHAR",
}
REJECT_COLUMNS = {
    "source": "INTEGER",
    "record": "BIGINT",
    "line": "BIGINT",
    "reason": "VARCHAR",
    "time": "TIMESTAMPTZ",
}
INNER_COLUMNS = ("segment", "source", "capture", "record", "match_path", "match_query")
"""Left out of `requests`. The last two are the URL as it is matched, with hashes for secrets."""
