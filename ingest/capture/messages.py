"""Telling a program's messages from lines that may have been requests."""

import pyarrow as pa
import pyarrow.compute as pc

from gateaudit.core.arrays import Flags, flags
from gateaudit.ingest.formats.definition import Definition

_METHOD = "(?:GET|HEAD|POST|PUT|PATCH|DELETE|OPTIONS)"
_REQUEST_LINE = rf'\b{_METHOD}(?: +\\?"?| path=)(?:/|https?:)|HTTP/\d\.\d\\?" \d'
_ANY_SIGN_OF_A_REQUEST = rf'{_REQUEST_LINE}|"{_METHOD}"|={_METHOD}\b'
_OF_A_COLLECTOR = "^CWL CONTROL MESSAGE"
_OF_NEIGHBOURS = "|".join(
    (
        r"^-- .* --$|^(?:Start|Stopp|Reload)(?:ing|ed) |^[\w@.-]+\.service: ",  # journald, systemd
        r"^[IWEF]\d{4} [\d:.]+ +\d+ [\w.-]+:\d+\] ",  # Kubernetes controllers
        r"^(?:\d{4}-[\d:.TZ-]+\t)?(?:debug|info|warn|warning|error|critical)\t",  # Istio's agent
        r"^(?:/docker-entrypoint|\d\d-[\w-]+)\.(?:env)?sh: |^Attaching to ",  # Docker
        r"^(?:Common labels|Line limit|Total bytes processed): ",  # Grafana's download
    )
)


def own_messages(texts: pa.Array, definition: Definition) -> Flags:
    return _matching(texts, "|".join([_OF_A_COLLECTOR, *definition.messages]))


def neighbours_messages(texts: pa.Array) -> Flags:
    """Those of the programs that commonly write into a gateway's stream."""
    return _matching(texts, _OF_NEIGHBOURS) & ~_matching(texts, _REQUEST_LINE)


def shows_a_request(texts: pa.Array, definition: Definition) -> Flags:
    """A vendor's messages may name a request's method. In other logs, even that is a doubt."""
    is_open = definition.generic or definition.chatty
    return _matching(texts, _ANY_SIGN_OF_A_REQUEST if is_open else _REQUEST_LINE)


def _matching(texts: pa.Array, pattern: str) -> Flags:
    return flags(pc.match_substring_regex(texts, pattern))
