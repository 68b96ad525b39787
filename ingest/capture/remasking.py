"""Applying new masks to rows that are already stored, without their logs."""

import pyarrow as pa
import pyarrow.compute as pc

from gateaudit.core.arrays import Columns, columns_of
from gateaudit.core.distinct import Inputs, PerDistinct
from gateaudit.core.sql import Database, Sql, call, concat, mapped, when
from gateaudit.ingest.capture.callers import SCHEME, is_credential
from gateaudit.ingest.capture.capturer import masked_texts
from gateaudit.ingest.capture.masking import Masker
from gateaudit.ingest.capture.structure import masked_outlines, structures
from gateaudit.ingest.capture.urls import UrlCapture
from gateaudit.store.hashing import fingerprint, keyed_hash
from gateaudit.store.keys import HIDDEN_NAMES
from gateaudit.store.outline import OUTLINE
from gateaudit.store.plan import Capture

_URL_COLUMNS = ("path", "query", "route", "match_path", "match_query")
_HEADER_LISTS = [
    f"{side}_{kind}"
    for side in ("request", "response")
    for kind in ("header_names", "headers_logged")
]


class Remasker:
    """Rows go through the same steps as at ingest, with what was stored as their input."""

    def __init__(self, database: Database, plan: Capture, hash_key: str) -> None:
        self._database, self._masker = database, Masker(plan.secrets, hash_key)
        self._urls = UrlCapture(database, self._masker, ())
        self._structures = structures(database, self._masker)
        self._callers = PerDistinct(self._caller)
        self._keys = PerDistinct(self._merged_keys)

    def __call__(self, table: pa.Table) -> pa.Table:
        rows = columns_of(table)

        def inputs(*names: str, **renamed: str) -> Columns:
            wanted = {name: name for name in names} | renamed
            return {
                new: rows.get(old, pa.nulls(len(table), pa.string())) for new, old in wanted.items()
            }

        database, masker = self._database, self._masker
        if "path" in rows:
            urls = self._urls(inputs("query", "match_path", "match_query", target="path"))
            # The first hash is of the whole URL as it was sent, so it is the one to keep.
            hashes = [
                each["url_hash"].cast(pa.string()) for each in (rows, urls) if "url_hash" in each
            ]
            rows = {name: each for name, each in rows.items() if name not in _URL_COLUMNS}
            rows |= {name: urls[name] for name in _URL_COLUMNS if name in urls}
            rows |= {"url_hash": pc.coalesce(*hashes)} if hashes else {}
        if "caller" in rows:
            rows |= self._callers(database, inputs("caller", "caller_kind", "token"))
        if "response_shape" in rows or "response_keys" in rows:
            found = self._structures(
                database, inputs(shape="response_shape", loose_keys="", header_keys="")
            )
            keys = inputs("response_keys") | {"own": found.pop("response_keys")}
            rows |= found | self._keys(database, keys)
        if OUTLINE.column in rows:
            rows[OUTLINE.column] = masked_outlines(database, self._structures, rows[OUTLINE.column])
        rows |= masked_texts(database, masker, rows)
        rows |= masker.names(
            database,
            {
                n: rows[n]
                for n in (*_HEADER_LISTS, "client_ip", "forwarded_ip", "claimed_ip")
                if n in rows
            },
        )
        return pa.table(rows)

    def _caller(self, inputs: Inputs) -> dict[str, Sql]:
        name, token = inputs["caller"], inputs["token"]
        is_unsafe = inputs["caller_kind"].eq("name") & is_credential(name, self._masker)
        token = token.or_else(when(is_unsafe, fingerprint(name.substitute(SCHEME, r"\1"))))
        return {
            "caller": when(is_unsafe, token, name),
            "caller_kind": when(is_unsafe, "token", inputs["caller_kind"]),
            "token": token,
        }

    def _merged_keys(self, inputs: Inputs) -> dict[str, Sql]:
        """An entry is hashed if its key has just left the shape, or if it matches a pattern."""
        own = inputs["own"].or_else("")

        def entry(plain: Sql) -> Sql:
            hashed = concat("#", keyed_hash(self._masker.hash_key, plain))
            is_secret = own.contains(hashed) | plain.matches(f"(?i){self._masker.known}")
            return when(
                ~plain.starts_with("#") & is_secret, concat(hashed, ",", HIDDEN_NAMES), plain
            )

        entries = mapped(inputs["response_keys"].split(","), entry)
        return {"response_keys": call("array_to_string", entries, ",")}
