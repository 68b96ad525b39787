"""An access log's own format in an Envoy config, as a `logs.format`."""

import re
from typing import Any

from gateaudit.policies.gateways.hiding import masked
from gateaudit.policies.gateways.tree import Node
from gateaudit.store.schema import MASK

_OPERATOR = re.compile(r"%([A-Z_]+)(?:\(([^)]*)\))?(?::\d+)?%")
_NAMES = {
    "START_TIME": "start_time",
    "DURATION": "duration_ms",
    "RESPONSE_CODE": "response_code",
    "RESPONSE_FLAGS": "response_flags",
    "DOWNSTREAM_REMOTE_ADDRESS": "downstream_remote_address",
    "DOWNSTREAM_REMOTE_ADDRESS_WITHOUT_PORT": "downstream_remote_address",
    "BYTES_RECEIVED": "bytes_received",
    "BYTES_SENT": "bytes_sent",
    "PATH": "path",
    ":method": "method",
    ":path": "path",
    ":authority": "host",
    "x-request-id": "request_id",
}
_IN_TEXT = {
    "downstream_remote_address": "peer",
    "response_flags": "flags",
    "response_code": "status",
}


def _name_of(operator: re.Match[str]) -> str | None:
    kind, header = operator[1], (operator[2] or "").lower().rpartition("?")[2]
    if kind in ("REQ", "REQUEST_HEADER"):
        return _NAMES.get(header) or f"http_{header.replace('-', '_')}".replace(":", "")
    if kind in ("RESP", "RESPONSE_HEADER"):
        return f"sent_http_{header.replace('-', '_')}"
    return None if kind == "START_TIME" and header else _NAMES.get(kind)


def log_format_of(manager: Node) -> dict[str, Any] | None:
    """None if detection can read the log without it."""
    for each in manager["access_log"].walk():
        if fields := each["json_format"] or each["typed_json_format"]:
            found = ((key, _OPERATOR.fullmatch(own.text)) for key, own in fields.pairs.items())
            names = {key: _name_of(own) for key, own in found if own}
            names = {key: "duration" if own == "duration_ms" else own for key, own in names.items()}
            renames = {key: own for key, own in names.items() if own and own != key}
            return {"format": "envoy-json", "renames": renames} if renames else None
        if text := each["text_format_source"]["inline_string"].text or each["text_format"].text:
            return {"format": "envoy", "templates": [_template(text.rstrip("\n"))]}
    return None


def _template(text: str) -> str:
    def variable(found: re.Match[str]) -> str:
        name = _name_of(found) or f"unread_{found.start()}"
        return f"${{{_IN_TEXT.get(name, name)}}}"

    return masked(_OPERATOR.sub(variable, text)).replace(MASK, "${withheld}")
