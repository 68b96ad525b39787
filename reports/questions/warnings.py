"""Warning headers on successful responses, for the administrator."""

import pyarrow as pa

from gateaudit.audit.loading import presets
from gateaudit.audit.rules.conditions import is_change
from gateaudit.audit.rules.headers import WarningOperation, header_value
from gateaudit.core.sql import Row, any_of, case
from gateaudit.policies.view import View
from gateaudit.replay.retries import is_traceable, link_retries
from gateaudit.reports.questions.traffic import grid

_MOST_TEXTS = 5


class Warnings:
    """Those that the policy names, and those of every preset, since a store captures them all."""

    def __init__(self, view: View) -> None:
        self._view, snapshot = view, view.snapshot
        policies = [view.policy, *presets()]
        rules = [r for p in policies for r in p.rules.values() if isinstance(r, WarningOperation)]
        self.headers = list(dict.fromkeys(header for rule in rules for header in rule.headers))
        sent = {name: view.sent("response", name) for name in self.headers}
        header = case((condition, name) for name, condition in sent.items())
        text = case(
            (condition, snapshot.probe(header_value(name))) for name, condition in sent.items()
        )
        warned = (view["status"] < 400) & header.is_not_null()
        retries = link_retries(view, warned & is_change(view))
        self._table = view.database.table_of(
            "warnings",
            f"""
            SELECT w.id, time, {header.cast("VARCHAR")} AS header, {text.or_else("")} AS text,
                name AS caller, method, route, status, correlation_id, request_id,
                CASE WHEN retry.id IS NOT NULL THEN true WHEN {is_traceable(view)} THEN false END
                    AS repeated,
                file, line
            FROM {view} w LEFT JOIN {retries} retry ON retry.earlier_id = w.id
            WHERE {warned}
            ORDER BY time, w.id
            """,
        )

    @staticmethod
    def of(view: View) -> "Warnings":
        key = ("warnings", view.table, view.policy.model_dump_json(include={"rules", "audit"}))
        return view.snapshot.memo.get(key, lambda: Warnings(view))

    @property
    def are_logged(self) -> bool:
        logged = any_of(self._view.logged("response", each) for each in self.headers)
        return bool(self._view.remembered(f"SELECT 1 FROM {self._view} WHERE {logged} LIMIT 1"))

    def totals(self) -> Row:
        query = f"""
            SELECT count(*) AS warnings, count(DISTINCT caller) AS callers,
                count(*) FILTER (repeated) AS repeated, min(time) AS first, max(time) AS last
            FROM {self._table}
        """
        return dict(self._view.remembered(query).to_pylist()[0])

    def by(self, *columns: str, most: int = 50) -> pa.Table:
        names = ", ".join(columns)
        return self._view.remembered(
            f"SELECT {names}, count(*) AS warnings, count(*) FILTER (repeated) AS repeated "
            f"FROM {self._table} GROUP BY ALL ORDER BY warnings DESC, {names} LIMIT {most}"
        )

    def timeline(self, most: int) -> pa.Table:
        width = grid(self._view, most)[0]
        common = (
            f"SELECT text FROM {self._table} GROUP BY text ORDER BY count(*) DESC, text "
            f"LIMIT {_MOST_TEXTS}"
        )
        return self._view.remembered(
            f"SELECT make_timestamptz(epoch_us(time) // {width} * {width}) AS time, "
            f"if(text IN ({common}), coalesce(nullif(text, ''), header), 'other') AS text, "
            "count(*) AS warnings "
            f"FROM {self._table} GROUP BY 1, 2 ORDER BY 2, 1"
        )

    def listed(self, most: int) -> pa.Table:
        return self._view.database.arrow(f"FROM {self._table} LIMIT {most}")

    def everything(self) -> pa.RecordBatchReader:
        return self._view.snapshot.database.stream(f"SELECT * EXCLUDE (id) FROM {self._table}")
