"""Every kind of rule, under the id that policies, reports and the docs use."""

from collections.abc import Mapping
from typing import Any

from gateaudit.policies.rules import (
    custom,
    header_values,
    headers,
    idempotency,
    leaks,
    limiting,
    requests,
    responses,
    retrying,
    structure,
)
from gateaudit.policies.rules.base import Rule

KINDS: dict[str, type[Rule]] = {
    "leak.field": leaks.LeakField,
    "leak.value": leaks.LeakValue,
    "header.missing": headers.HeaderMissing,
    "header.value": header_values.HeaderValue,
    "header.echo": headers.HeaderEcho,
    "error.shape": responses.ErrorShape,
    "size.unenforced": responses.SizeUnenforced,
    "encoding.wrong": responses.EncodingWrong,
    "status.unexpected": responses.StatusUnexpected,
    "origin.unlisted": responses.OriginUnlisted,
    "limit.unenforced": limiting.LimitUnenforced,
    "limit.premature": limiting.LimitPremature,
    "limit.drift": limiting.LimitDrift,
    "idempotency.conflict": idempotency.IdempotencyConflict,
    "idempotency.expired": idempotency.IdempotencyExpired,
    "idempotency.duplicate": idempotency.IdempotencyDuplicate,
    "schema.breaking": structure.SchemaBreaking,
    "warning.operation": headers.WarningOperation,
    "limit.near": limiting.LimitNear,
    "retry.early": retrying.RetryEarly,
    "retry.no_backoff": retrying.RetryNoBackoff,
    "retry.exhausted": retrying.RetryExhausted,
    "retry.no_jitter": retrying.RetryNoJitter,
    "retry.unsafe": retrying.RetryUnsafe,
    "retry.after_warning": retrying.RetryAfterWarning,
    "retry.hopeless": retrying.RetryHopeless,
    "idempotency.key": idempotency.IdempotencyKey,
    "idempotency.unsupported": idempotency.IdempotencyUnsupported,
    "header.request": requests.HeaderRequest,
    "paging.small": requests.PagingSmall,
    "leak.url": leaks.LeakUrl,
    "sql": custom.SqlRule,
}


def kind_of(rule_id: str, settings: Mapping[str, Any]) -> type[Rule] | None:
    """A policy can use any kind again under an id of its own."""
    return KINDS.get(str(settings.get("kind") or ("sql" if "sql" in settings else rule_id)))
