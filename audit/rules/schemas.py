"""Response bodies against their schemas. Each distinct stored shape is compared once."""

from collections.abc import Callable, Iterable
from functools import cache
from typing import Any, ClassVar

import pyarrow as pa

from gateaudit.audit.rules.base import Check
from gateaudit.audit.rules.conditions import has_body, has_read_body
from gateaudit.audit.rules.operations import OPERATION, ContractRule, api_of, is_among, named
from gateaudit.core.distinct import compute
from gateaudit.core.sql import Row, Sql, Table, column, first_of, sql, when
from gateaudit.ingest.capture.randomness import without_random
from gateaudit.ingest.capture.structure import is_data_like
from gateaudit.policies.model import Policy
from gateaudit.policies.openapi.comparison import UNKNOWN, Comparison, Faults
from gateaudit.policies.openapi.operations import Operation
from gateaudit.policies.view import View
from gateaudit.store.outline import OUTLINE
from gateaudit.store.plan import Probe

_VERDICTS = pa.schema(
    {
        "key": pa.uint64(),
        **dict.fromkeys(("undeclared", "mismatches"), pa.string()),
        **dict.fromkeys(("knows_fields", "knows_types"), pa.bool_()),
    }
)


class _SchemaRule(ContractRule):
    needs = "whole response bodies"
    reads_bodies = True
    reports: ClassVar[str]
    knows: ClassVar[str]
    """These two name its parts of `Faults`."""

    def probes(self, policy: Policy) -> Iterable[Probe]:
        return [OUTLINE]

    def check(self, view: View) -> Check:
        traits = _traits(view)
        key = sql(f"hash({', '.join(['{}'] * len(traits))})", *traits.values()).shared()
        verdicts = view.snapshot.memo.get(
            ("schemas", view.table, api_of(view).digest), lambda: _verdicts(view, traits, key)
        )
        # 1 for a kind of response that has a schema, 2 if it could be compared, 3 if it is wrong.
        states, faults = (
            view.database.view_of(
                "schema_verdicts", f"SELECT key, {value} AS value FROM {verdicts}", verdicts
            ).standing_for(value, api_of(view).digest)
            for value in (f"if({self.reports} IS NULL, 1 + {self.knows}::INT, 3)", self.reports)
        )
        state = states.lookup(key).shared()
        has_schema = view.where_logged("status", state.is_not_null())
        applies = is_among(view, lambda _: True) & has_schema & has_body(view, self.match)
        return Check(applies, state >= 2, [(state.eq(3), faults.lookup(key))], evidence=named(view))


class SchemaUndeclared(_SchemaRule):
    summary = "A response has a field that its schema does not list"
    fix = "Stop sending the field if it is a leak. Otherwise add it to the schema."
    reports, knows = "undeclared", "knows_fields"


class SchemaMismatch(_SchemaRule):
    summary = "A response lacks a required field, or has a field of another type"
    fix = "Make the response fit its schema, or correct the schema."
    reports, knows = "mismatches", "knows_types"


def _traits(view: View) -> dict[str, Sql]:
    """Responses that agree in these get the same verdict."""
    whole = when(view["response_body_state"].eq("whole"), view["response_shape"])
    return {
        "number": OPERATION,
        "status": view["status"],
        "media_type": view["response_content_type"],
        "shape": when(whole.is_not_null(), first_of(view.snapshot.probe(OUTLINE), whole)),
        "is_exact": view.snapshot.captured(OUTLINE),
        "was_read": has_read_body(view),
        # A limiter or a proxy may answer in its own words, in the operation's place.
        "is_gateways": view.refused | view["status"].is_in([499, 502, 503, 504]),
    }


def _verdicts(view: View, traits: dict[str, Sql], key: Sql) -> Table:
    """A row for each kind of response that has a schema, or should have one."""
    api, rows = api_of(view), []
    comparison = Comparison(api.schemas, _hiding(view))
    is_answered = column("number").is_not_null() & column("status").is_not_null()
    kinds = view.rolled_up_from(
        traits | {"key": key}, ", ".join([*traits, "key"]), is_answered, adding={}
    )
    for batch in view.database.stream(f"SELECT DISTINCT * FROM {kinds}"):
        for kind in batch.to_pylist():
            if found := _faults(comparison, api.operations[kind["number"]], kind):
                texts = {name: _text(getattr(found, name)) for name in ("undeclared", "mismatches")}
                rows.append(vars(found) | texts | {"key": kind["key"]})
    return view.database.table_of("compared", pa.Table.from_pylist(rows, _VERDICTS))


def _faults(comparison: Comparison, operation: Operation, kind: Row) -> Faults | None:
    """None where the file promises nothing."""
    response, is_success = operation.response_to(kind["status"]), 200 <= kind["status"] < 300
    if response is None:
        # A success under another status could hold anything.
        return (
            UNKNOWN if is_success and any(e.schemas for e in operation.responses.values()) else None
        )
    media = (kind["media_type"] or "").split(";")[0].strip().lower()
    schemas = _json_schemas(response.schemas, media)
    if not schemas or (
        kind["is_gateways"] and (kind["shape"] is None or _is_general(operation, kind))
    ):
        return None
    if kind["shape"] is not None:
        found = (comparison.faults(kind["shape"], e, is_exact=kind["is_exact"]) for e in schemas)
        return min(found, key=lambda each: len(each.mismatches) + len(each.undeclared))
    if any(map(comparison.allows_text, schemas)):
        return None
    if kind["was_read"] and media and "json" not in media:
        is_promised = is_success and "*/*" not in response.schemas
        wrong = frozenset([("", "is not JSON")])
        return (
            Faults(mismatches=wrong, knows_fields=False)
            if is_promised
            else UNKNOWN
            if is_success
            else None
        )
    return UNKNOWN


def _is_general(operation: Operation, kind: Row) -> bool:
    """Its schema is that of `default` or of a range, which was not written for this status."""
    return str(kind["status"]) not in operation.responses


def _json_schemas(by_media: dict[str, Any], media: str) -> list[Any]:
    """That of the logged media type. If the file has none for it, any that may be for JSON."""
    if media in by_media and "json" not in media:
        return []
    own = [media] if media in by_media else [e for e in by_media if "json" in e or e.endswith("/*")]
    return [by_media[each] for each in own if by_media[each] is not None]


def _text(faults: frozenset[tuple[str, str]]) -> str | None:
    texts = [f"{field or 'the body'} {what}" for field, what in sorted(faults)]
    return ", ".join(texts) or None


def _hiding(view: View) -> Callable[[str], bool]:
    @cache
    def may_be_hidden(name: str) -> bool:
        names = pa.array([name])
        found = compute(view.database, {"name": names}, lambda e: {"is": is_data_like(e["name"])})
        return bool(found["is"][0].as_py()) or not without_random(names).equals(names)

    return may_be_hidden
