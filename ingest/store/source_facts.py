"""What is known only of a whole file, such as whether it logs credentials, put into its rows."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

import pyarrow as pa

from gateaudit.ingest.capture.bodies import EMPTY
from gateaudit.ingest.capture.callers import NO_CREDENTIAL
from gateaudit.ingest.parse.headers import LOGGED_IF_SEEN
from gateaudit.ingest.sql import case, literal
from gateaudit.ingest.store.manifest import Source
from gateaudit.ingest.store.schema import RECORD_BITS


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
            **dict(each.traits),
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


def traffic_sql(scan: str, columns: Collection[str], sources: list[dict[str, Any]]) -> str:
    """`requests` with the columns that only the library needs."""
    varying = set()

    def fact(name: str) -> str:
        """A constant where all sources agree, which spares most queries the join."""
        values = {each[name] for each in sources}
        if len(values) != 1:
            varying.add(name)
            return f"sources.{name}"
        value = values.pop()
        return literal(value) if isinstance(value, str) else str(value)

    def decided(column: str, undecided: str, answer: str) -> str:
        if column not in columns:
            return f"{column} AS {column}"
        return f"{case([(f'{column} = {literal(undecided)}', answer)], column)} AS {column}"

    replaced = [
        decided("caller_kind", NO_CREDENTIAL, f"if({fact('has_credentials')}, 'guest', 'unknown')"),
        decided("response_body_state", EMPTY, f"if({fact('has_bodies')}, 'whole', NULL)"),
        decided("request_headers_logged", LOGGED_IF_SEEN, fact("request_headers")),
        decided("response_headers_logged", LOGGED_IF_SEEN, fact("response_headers")),
    ]
    added = (
        f"{fact('file')} AS file, {fact('resolution_us')}::BIGINT AS resolution_us, "
        f"{fact('first_id')}::BIGINT + record AS id, epoch_us(time) AS time_us"
    )
    return (
        f"SELECT stored.* REPLACE ({', '.join(replaced)}), {added} FROM {scan} AS stored "
        f"{'JOIN sources USING (source)' if varying else ''}"
    )
