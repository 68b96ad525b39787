"""Each distinct stored route's template, worked out once and joined to the requests."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

import pyarrow as pa

from gateaudit.core.distinct import compute
from gateaudit.core.memo import Memo
from gateaudit.core.sql import Sql, Table, any_of, call, column, mapped, null, sql, when
from gateaudit.ingest.capture.routes import route_of
from gateaudit.policies.openapi.operations import ANY_METHOD, Api
from gateaudit.policies.routes.known import KnownRoutes
from gateaudit.policies.routes.learning import ID, RESERVED, Seen, learned_templates
from gateaudit.policies.routes.templates import PARAMETER, Templates, segments_of
from gateaudit.store.rollups import rolled_up
from gateaudit.store.snapshot import Snapshot

_MOST_LEARNED_FROM = 100_000
_ANY_WORD = "\x01"
_LEARNED = Memo(8)
_KINDS = {"template": "VARCHAR", "operation_number": "INTEGER", "is_stated": "BOOLEAN"}


def learned(snapshot: Snapshot) -> list[str]:
    """From the whole store, so that a route has one name in any range of time."""
    if "route" not in snapshot.columns:
        return []
    return _LEARNED.get(snapshot.identity, lambda: _learn(snapshot))


def as_if_learned(route: Sql) -> Sql:
    """An OpenAPI file's template, with its parameters named as they are without the file."""
    return route.substitute(PARAMETER.pattern, ID)


def _learn(snapshot: Snapshot) -> list[str]:
    """Only what was served counts, since scanners ask for many paths that do not exist."""
    with snapshot.whole_store() as whole:
        is_served = (whole["status"].between(200, 299) | whole["status"].eq(304)).is_not_false()
        keys = whole["response_keys"]
        shape = when(keys.is_not_null(), sql("hash({})", keys))
        outputs = f"route, method, min({shape}) AS shape"
        served = rolled_up(whole, outputs, "traffic", is_served, adding={"shape": "min"})
        rows = whole.database.arrow(
            f"""
            SELECT route, method, min(shape) FROM {served} WHERE route IS NOT NULL
            GROUP BY route, method
            ORDER BY hash(route), method
            LIMIT {_MOST_LEARNED_FROM}
            """
        )
    return learned_templates(map(Seen, *(each.to_pylist() for each in rows.columns)))


@dataclass(frozen=True)
class Routing:
    table: Table | None
    """By `own_method` and `own_route`: a `template`, and its `operation_number` in the API."""
    own_route: Sql
    """The stored route, with the API's own literal segments put back where they look like ids."""

    @property
    def join(self) -> str:
        """To follow the stored requests in a FROM clause."""
        is_same = f"own_method = coalesce(method, '') AND own_route = {self.own_route}"
        return f"LEFT JOIN {self.table} ON {is_same}" if self.table else ""

    def __getitem__(self, name: str) -> Sql:
        return column(name) if self.table else null(_KINDS[name])


def routing(snapshot: Snapshot, api: Api | None, known: KnownRoutes) -> Routing:
    key = ("routing", api and api.digest, known)
    return snapshot.memo.get(key, lambda: _Router(snapshot, api, known).routing())


class _Router:
    def __init__(self, snapshot: Snapshot, api: Api | None, known: KnownRoutes) -> None:
        self._snapshot, self._api, self._literal = snapshot, api, known.literal
        self._stated: Templates[tuple[int, str]] = Templates()
        for number, operation in enumerate(api.operations if api else ()):
            for route in operation.routes:
                self._stated.add(route, (number, route))
        self._learned: list[Templates[str]] = []
        self._kept = sorted(known.templates), learned(snapshot)
        for templates in filter(None, self._kept):
            self._learned.append(Templates())
            for each in templates:
                self._learned[-1].add(each, each)

    def routing(self) -> Routing:
        database, own = self._snapshot.database, self._with_literals_restored()
        if not self._api and not self._learned:
            return Routing(None, own)
        # Words that no template has are all alike, so a million slugs need only one look.
        words = any_of(
            call("regexp_full_match", column("item"), each) for each in self._patterns_of_words()
        )
        likeness = mapped(column("own_route").split("/"), lambda each: when(words, each, _ANY_WORD))
        outputs = f"coalesce(method, '') AS own_method, {own} AS own_route"
        stored = rolled_up(self._snapshot, outputs, "traffic", adding={})
        routes = database.table_of(
            "own_routes",
            f"""
            SELECT *, array_to_string({likeness}, '/') AS likeness
            FROM (SELECT DISTINCT * FROM {stored})
            WHERE starts_with(own_route, '/')
            """,
        )
        kinds = database.rows(f"SELECT DISTINCT own_method, likeness FROM {routes}")
        found = [kind | self._template_of(*kind.values()) for kind in kinds]
        texts = dict.fromkeys(("own_method", "likeness", "template"), pa.string())
        table = database.table_of(
            "templates",
            f"""
            SELECT own_method, own_route, template, operation_number, is_stated
            FROM {routes} JOIN found USING (own_method, likeness)
            WHERE is_stated OR template <> own_route AND own_route NOT IN (FROM literal)
            """,
            found=pa.Table.from_pylist(
                found, pa.schema(texts | {"operation_number": pa.int32(), "is_stated": pa.bool_()})
            ),
            literal=pa.table({"route": pa.array(self._literal, pa.string())}),
        )
        table.standing_for(self._api and self._api.digest, self._kept, sorted(self._literal))
        return Routing(None if table.is_empty else table, own)

    def _patterns_of_words(self) -> list[str]:
        literals = self._stated.literals.union(
            ["", ID], RESERVED, *(e.literals for e in self._learned)
        )
        return [
            _either(map(re.escape, sorted(literals))),
            *filter(None, [_either(self._stated.mixed)]),
        ]

    def _template_of(self, method: str, path: str) -> dict[str, object]:
        stated = list(self._stated.matches(path))
        operations = self._api.operations if self._api else []
        for wanted in (method, "GET" * (method == "HEAD"), ANY_METHOD):
            for number, route in stated:
                if operations[number].method == wanted:
                    return {"template": route, "operation_number": number, "is_stated": True}
        if stated:
            return {"template": stated[0][1], "is_stated": True}
        reserved = [(n, each) for n, each in enumerate(segments_of(path)) if each in RESERVED]
        for template in (each for templates in self._learned for each in templates.matches(path)):
            if all(segments_of(template)[position] == word for position, word in reserved):
                # Where nothing in it is learned, the stored route stays, with its last slash.
                is_same = segments_of(template) == segments_of(path)
                return {"template": None if is_same else template + "/" * path.endswith("/")}
        return {}

    def _with_literals_restored(self) -> Sql:
        """Such as the 2 of `/2/tweets`, or the `order-` of `order-{number}`."""
        patterns = {
            re.escape(each): each for each in self._stated.literals if re.search(r"\d|@", each)
        }
        patterns |= {regex: PARAMETER.sub("1234567", e) for regex, e in self._stated.mixed.items()}
        route, path = column("route"), self._snapshot["match_path"].or_else(self._snapshot["path"])
        if not patterns:
            return route
        examples = {"path": pa.array([f"/a/{each}" for each in patterns.values()])}
        stored = compute(
            self._snapshot.database, examples, lambda e: {"route": route_of(e["path"])}
        )
        lost = _either(
            pattern
            for pattern, each in zip(patterns, stored["route"].to_pylist(), strict=True)
            if not re.fullmatch(f"/a/{pattern}", each)
        )
        if not lost:
            return route
        pairs = call("list_zip", path.split("/"), route.split("/"))
        segments = mapped(
            pairs,
            lambda pair: when(
                call("regexp_full_match", pair.item(1), lost), pair.item(1), pair.item(2)
            ),
        )
        return when(
            path.matches(f"/(?:{lost})(?:/|$)"), call("array_to_string", segments, "/"), route
        )


def _either(patterns: Iterable[str]) -> str:
    return "|".join(patterns)
