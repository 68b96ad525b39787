"""Warning headers on successful responses, for the administrator."""

import re
from contextlib import suppress
from email.errors import HeaderParseError
from email.header import decode_header, make_header
from urllib.parse import unquote, unquote_plus

import pyarrow as pa

from gateaudit.audit.choosing import ROUTE
from gateaudit.audit.loading import presets
from gateaudit.audit.rules.conditions import is_change
from gateaudit.audit.rules.headers import WarningOperation, header_value
from gateaudit.core.sql import TRUE, Row, case, column, private
from gateaudit.ingest.capture.masking import Masker
from gateaudit.policies.view import View
from gateaudit.replay.retries import is_traceable, link_retries
from gateaudit.reports.questions.listing import Listing
from gateaudit.reports.questions.lookup import REFERENCE
from gateaudit.reports.questions.traffic import grid

_MOST_TEXTS = 5


def decoded(text: str) -> str:
    """A header holds only ASCII, so servers encode other text in one of several ways."""
    with suppress(ValueError, LookupError, HeaderParseError):
        if "=?" in text:
            return text if "***" in text else str(make_header(decode_header(text)))
        if re.search(r"%[0-9A-Fa-f]{2}", text):
            # The store cuts a long text, perhaps inside a character.
            text = re.sub(r"(?i)^utf-8'[\w-]*'|%[0-9a-f]?$", "", text)
            is_form = " " not in text and "%20" not in text
            plain = (unquote_plus if is_form else unquote)(text)
            plain = plain.removesuffix("\ufffd" if text.count("%") > 2 else "")
            return text if "\ufffd" in plain else plain
        plain = re.sub(r"\\u([0-9a-fA-F]{4})|\\x([0-9a-fA-F]{2})", _character, text)
        plain = plain.encode("utf-16", "surrogatepass").decode("utf-16")
        with suppress(UnicodeError):
            return plain.encode("latin-1").decode()
        return plain
    return text


def _character(escape: re.Match[str]) -> str:
    return chr(int(escape[1] or escape[2], 16))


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
        ).or_else("")
        warned = (view["status"] < 400) & header.is_not_null()
        retries = link_retries(view, warned & is_change(view))
        stored = view.database.arrow(f"SELECT DISTINCT {text} FROM {view} WHERE {warned}")[0]
        self._table = view.database.table_of(
            "warnings",
            f"""
            SELECT w.id, {REFERENCE} AS reference, time, {header.cast("VARCHAR")} AS header,
                readable AS text, name AS caller, {ROUTE} AS route, status, correlation_id,
                request_id,
                CASE WHEN retry.id IS NOT NULL THEN true WHEN {is_traceable(view)} THEN false END
                    AS repeated,
                file, line
            FROM {view} w LEFT JOIN {retries} retry ON retry.earlier_id = w.id
            JOIN texts ON stored = {text}
            WHERE {warned}
            """,
            texts=pa.table({"stored": stored, "readable": self._readable(stored.to_pylist())}),
        )

    def _readable(self, texts: list[str]) -> pa.Array:
        """Masked again, since an encoding may have hidden a secret from ingest."""
        manifest = self._view.snapshot.manifest
        masker = Masker(manifest.plan.secrets, manifest.hash_key)
        plain = {"text": pa.array(map(decoded, texts), pa.string())}
        return masker.free_texts(self._view.database, plain)["text"]

    @staticmethod
    def of(view: View) -> "Warnings":
        key = ("warnings", view.table, view.policy.model_dump_json(include={"rules", "audit"}))
        return view.snapshot.memo.get(key, lambda: Warnings(view))

    def coverage(self) -> list[Row]:
        """For each header: the responses that may be successful, and those that would show it."""
        view = self._view
        known = view["status"].is_not_null()
        shown = (f"count(*) FILTER ({view.logged('response', e) & known})" for e in self.headers)
        found = view.remembered(
            f"SELECT count(*), {', '.join(shown)} FROM {view} "
            f"WHERE {(view['status'] < 400).is_not_false()}"
        )
        responses, *checked = (each[0].as_py() for each in found.columns)
        return [
            {"header": name, "checked": count, "responses": responses}
            for name, count in zip(self.headers, checked, strict=True)
        ]

    def totals(self) -> Row:
        """`untraceable` counts those of which the log could not show a repeat."""
        query = f"""
            SELECT count(*) AS warnings, count(DISTINCT caller) AS callers,
                count(*) FILTER (repeated) AS repeated, count(*) - count(repeated) AS untraceable,
                min(time) AS first, max(time) AS last
            FROM {self._table}
        """
        return dict(self._view.remembered(query).to_pylist()[0])

    def by(self, name: str) -> Listing:
        """`repeated` is NULL where none was seen, but some could not have been."""
        query = f"""
            SELECT {name}, left(md5({name}), 12) AS reference, count(*) AS warnings,
                if(count(repeated) = count(*) OR bool_or(repeated),
                    count(*) FILTER (repeated), NULL) AS repeated,
                min(time) AS first_seen, max(time) AS last_seen
            FROM {self._table} GROUP BY {name}
        """
        return Listing(self._view, query, f"warnings DESC, {name}", self)

    def timeline(self, most: int) -> pa.Table:
        width = grid(self._view, most)[0]
        common = (
            f"SELECT text FROM {self._table} GROUP BY text ORDER BY count(*) DESC, text "
            f"LIMIT {_MOST_TEXTS}"
        )
        return self._view.remembered(
            f"""
            FROM (
                SELECT make_timestamptz(epoch_us(time) // {width} * {width}) AS time,
                    if(text IN ({common}), coalesce(nullif(text, ''), header), 'other') AS text,
                    count(*) AS warnings
                FROM {self._table} GROUP BY 1, 2
            ) ORDER BY sum(warnings) OVER (PARTITION BY text) DESC, text, time
            """
        )

    def listed(self, text: str = "") -> Listing:
        """`text` is the `reference` of a row of `by("text")`."""
        wanted = f"left(md5({column('text')}), 12) = {private(text)}" if text else TRUE
        return Listing(self._view, f"FROM {self._table} WHERE {wanted}", "time, id", self)
