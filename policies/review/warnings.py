"""Warning headers on successful responses, for the administrator."""

import pyarrow as pa

from gateaudit.ingest.sql import case, literal
from gateaudit.ingest.store.snapshot import Row
from gateaudit.policies.loader import load_policy, preset_names
from gateaudit.policies.retries import is_traceable, link_retries
from gateaudit.policies.review.traffic import grid
from gateaudit.policies.rules.base import CHANGES
from gateaudit.policies.rules.headers import WarningOperation, header_value
from gateaudit.policies.view import View

_MOST_TEXTS = 5


class Warnings:
    """Those that the policy names, and those of every preset, since a store captures them all."""

    def __init__(self, view: View) -> None:
        self._view, snapshot = view, view.snapshot
        policies = [view.policy, *map(load_policy, preset_names())]
        rules = [
            rule
            for each in policies
            for rule in each.rules.values()
            if isinstance(rule, WarningOperation)
        ]
        self.headers = list(dict.fromkeys(header for rule in rules for header in rule.headers))
        sent = {name: view.sent("response", name) for name in self.headers}
        header = case((condition, literal(name)) for name, condition in sent.items())
        text = case(
            (condition, snapshot.probe(header_value(name))) for name, condition in sent.items()
        )
        warned = f"status < 400 AND {header} IS NOT NULL"
        self._table = snapshot.materialize(
            f"""
            SELECT w.id, time, {header} AS header, coalesce({text}, '') AS text, name AS caller,
                method, route,
                status, correlation_id, request_id, CASE WHEN link.id IS NOT NULL THEN true
                    WHEN {is_traceable(view)} THEN false END AS repeated, file, line
            FROM {view.name} w LEFT JOIN {link_retries(view, f"{warned} AND {CHANGES}")} link
                ON link.earlier_id = w.id WHERE {warned} ORDER BY time, w.id
            """
        )

    @staticmethod
    def of(view: View) -> "Warnings":
        key = ("warnings", view.name, view.policy.model_dump_json(include={"rules", "audit"}))
        return view.snapshot.derived(key, lambda: Warnings(view))

    @property
    def are_logged(self) -> bool:
        logged = " OR ".join(self._view.logged("response", each) for each in self.headers)
        return bool(
            len(self._view.remembered(f"SELECT 1 FROM {self._view.name} WHERE {logged} LIMIT 1"))
        )

    def totals(self) -> Row:
        return dict(
            self._view.remembered(
                "SELECT count(*) AS warnings, count(DISTINCT caller) AS callers, count(*) "
                "FILTER (repeated) "
                f"AS repeated, min(time) AS first, max(time) AS last FROM {self._table}"
            ).to_pylist()[0]
        )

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
        return self._view.snapshot.table(f"FROM {self._table} LIMIT {most}")

    def everything(self) -> pa.RecordBatchReader:
        return self._view.snapshot.reader(f"SELECT * EXCLUDE (id) FROM {self._table}")
