"""The tables of hits: every one, their sums, and the few that serve as examples."""

from gateaudit.audit.findings import IDENTITY, MOST_EXAMPLES
from gateaudit.core.sql import Table
from gateaudit.store.schema import RECORD_BITS

_ALIKE = {
    "segment": "INTEGER",
    **dict.fromkeys((*IDENTITY, "renamed_to", "renamed_from"), "VARCHAR"),
    **dict.fromkeys(("token", "caller_id", "name"), "VARCHAR"),
    "waiver": "INTEGER",
}
HIT_COLUMNS = _ALIKE | {
    "source": "INTEGER",
    **dict.fromkeys(("id", "time_us", "line"), "BIGINT"),
    **dict.fromkeys(("request_id", "evidence"), "VARCHAR"),
    "amount": "DOUBLE",
}
PART_COLUMNS = _ALIKE | {
    **dict.fromkeys(("count", "first_us", "last_us"), "BIGINT"),
    "amount": "DOUBLE",
}
"""A part is some hits of one finding and one client."""


def parts_sql(hits: Table) -> str:
    return f"""
        SELECT {", ".join(_ALIKE)}, count(*) AS count, min(time_us) AS first_us,
            max(time_us) AS last_us, sum(amount) AS amount
        FROM {hits} GROUP BY ALL
    """


def merged_parts_sql(parts: Table | str) -> str:
    """Without their segments."""
    return f"""
        SELECT {", ".join(list(_ALIKE)[1:])}, sum(count)::BIGINT AS count,
            min(first_us) AS first_us, max(last_us) AS last_us, sum(amount) AS amount
        FROM {parts} GROUP BY ALL
    """


def examples_sql(hits: Table) -> str:
    """The first hits of each finding in each segment."""
    return f"""
        FROM {hits} SEMI JOIN (
            SELECT rule, unnest(min(id, {MOST_EXAMPLES})) AS id
            FROM {hits} GROUP BY segment, waiver, {", ".join(IDENTITY)}
        ) USING (rule, id)
    """


def first_of_each_source_sql(examples: str) -> str:
    """Which source comes first can change, so each keeps its own."""
    return f"""
        FROM {examples} QUALIFY rank() OVER (
            PARTITION BY source, waiver, {", ".join(IDENTITY)} ORDER BY id % {1 << RECORD_BITS}
        ) <= {MOST_EXAMPLES}
    """


def renumbered_sql(examples: Table) -> str:
    """Since they were saved, a late log may have changed the ids."""
    return f"""
        SELECT own.* REPLACE (0 AS segment, first_id + id % {1 << RECORD_BITS} AS id)
        FROM {examples} own JOIN sources USING (source)
    """
