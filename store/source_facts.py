"""What is known only of a whole file, such as whether it logs credentials, put into its rows."""

import json
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import pyarrow as pa

from gateaudit.core.sql import FALSE, Row, Sql, call, column, literal, sql, when
from gateaudit.store.manifest import Source
from gateaudit.store.schema import (
    EMPTY_BODY,
    LOGGED_IF_SEEN,
    NO_CREDENTIAL,
    RECORD_BITS,
)

SOURCES_MARK = "/*sources*/"
_FACTS = {
    **dict.fromkeys(("file", "request_headers", "response_headers"), "VARCHAR"),
    **dict.fromkeys(("first_id", "resolution_us"), "BIGINT"),
    **dict.fromkeys(("has_credentials", "has_bodies"), "BOOLEAN"),
}


def from_sources(numbers: Collection[int]) -> Sql:
    """The list is marked, so that a saved result depends only on the sources that it is of."""
    listed = ", ".join(map(str, numbers))
    return sql(f"({{}} IN {SOURCES_MARK}({listed}))", column("source")) if numbers else FALSE


def source_facts(sources: Iterable[Source], spans: Mapping[int, tuple[int, int, int]]) -> pa.Table:
    # Equal times are ordered by when each file starts, never by the order of the arguments.
    ranked = sorted(sources, key=lambda s: (spans.get(s.number, (0, 0))[1], s.file))
    facts = pa.schema(
        {
            "source": pa.int32(),
            "file": pa.string(),
            "format": pa.string(),
            "first_id": pa.int64(),
            "resolution_us": pa.int64(),
            "has_credentials": pa.bool_(),
            "has_bodies": pa.bool_(),
            "request_headers": pa.string(),
            "response_headers": pa.string(),
        }
    )
    rows = [
        {
            **vars(each.traits),
            "source": each.number,
            "file": each.file,
            "format": each.format,
            "first_id": rank << RECORD_BITS,
            "request_headers": f",{','.join(sorted(each.traits.request_headers))},",
            "response_headers": f",{','.join(sorted(each.traits.response_headers))},",
        }
        for rank, each in enumerate(ranked)
    ]
    return pa.Table.from_pylist(rows, facts)


def traffic_sql(scan: str, columns: Collection[str], sources: list[Row]) -> str:
    """The stored rows with their file's facts filled in, and with `id` and `time_us`."""

    def fact(name: str) -> Sql:
        """A join would slow every query, even those that read none of these."""
        values: dict[int, Any] = {each["source"]: each[name] for each in sources}
        if len(distinct := set(values.values())) <= 1:
            return literal(next(iter(distinct), None))
        first, source = min(values), column("source")
        if name == "first_id" and len({v - (n << RECORD_BITS) for n, v in values.items()}) == 1:
            # Logs usually come in the order of their times.
            start: int = values[first]
            return source.cast("BIGINT") * (1 << RECORD_BITS) + (start - (first << RECORD_BITS))
        # As one text, since a list of ten thousand literals is slow to plan.
        listed = json.dumps([values.get(n) for n in range(first, max(values) + 1)])
        return call("from_json", listed, f'["{_FACTS[name]}"]').item(source + (1 - first))

    expects_body = column("status").is_in([200, 201, 203, 206, 207]).is_not_false()
    answers = {
        "caller_kind": (NO_CREDENTIAL, when(fact("has_credentials"), "guest", "unknown")),
        "response_body_state": (EMPTY_BODY, when(fact("has_bodies") & ~expects_body, "whole")),
        "request_headers_logged": (LOGGED_IF_SEEN, fact("request_headers")),
        "response_headers_logged": (LOGGED_IF_SEEN, fact("response_headers")),
    }
    settled = {
        name: when(column(name).eq(unsettled) if name in columns else FALSE, answer, column(name))
        for name, (unsettled, answer) in answers.items()
    }
    added = {
        "file": fact("file").cast("VARCHAR"),
        "resolution_us": fact("resolution_us").cast("BIGINT"),
        "id": fact("first_id").cast("BIGINT") + column("record"),
        "time_us": call("epoch_us", column("time")),
    }
    return f"""
        SELECT stored.* REPLACE ({_aliased(settled)}),
            {_aliased(added)}
        FROM {scan} AS stored
    """


def _aliased(columns: Mapping[str, Sql]) -> str:
    return ", ".join(f"{value} AS {name}" for name, value in columns.items())
