"""The stored requests as a policy sees them, with its names for callers, tiers and routes."""

from collections.abc import Iterable, Mapping, Sequence

import pyarrow as pa

from gateaudit.core.headers import header_key
from gateaudit.core.sql import (
    TRUE,
    Sql,
    Table,
    Value,
    any_of,
    case,
    column,
    joined,
    literal,
    null,
    select,
    when,
)
from gateaudit.core.units import status_range
from gateaudit.policies.model import Policy
from gateaudit.policies.paths import path_matches
from gateaudit.policies.routes.routing import Routing, routing
from gateaudit.store.hashing import with_fingerprints
from gateaudit.store.plan import Probe
from gateaudit.store.rollups import Adding, rolled_up
from gateaudit.store.schema import ALL_LOGGED, BACKEND, LIMITER, Side
from gateaudit.store.snapshot import Snapshot

NO_NAME = "(unknown)"
# A policy can fill these in where the log leaves them empty.
_NAMED = ("tier", "caller", "caller_kind", "route")
ROUTING_COLUMNS = ("stated_route", "plain_route", "operation_number")


class NamedRequests:
    """Stands for a SQL view in a query. Beyond the columns of `traffic` it has:

    - `caller_id`: the caller as logged, which is what gateways count by; `caller` is for display;
    - `client`: `caller_id`, or a guest's address; NULL when the caller is unknown;
    - `name`: what people call the client: `caller`, or else its address;
    - `end_us`: when the request was answered;
    - `route`: the policy's name for it, or else its template in the OpenAPI file, or else the
      learned one, or else the stored one; the last three are followed by `#` and the operation;
    - `stated_route`: likewise, but with nothing that was learned from traffic;
    - `plain_route`: the policy's name for it, or else the stored one;
    - `operation_number`: the position of its operation in the policy's OpenAPI file.
    """

    def __init__(self, snapshot: Snapshot, policy: Policy, condition: Sql = TRUE) -> None:
        self.snapshot, self.policy, self.database = snapshot, policy, snapshot.database
        callers = with_fingerprints(policy.callers)
        names = tuple((key, c.name, c.tier) for key, c in callers.items() if c.name or c.tier)
        key = ("view", names, policy.routes_key, policy.identity, str(condition))
        self.table = snapshot.memo.get(key, lambda: self._create(names, condition))

    def _create(self, names: Sequence[tuple[str, str | None, str | None]], condition: Sql) -> Table:
        routed = routing(self.snapshot, self.policy.api, self.policy.routes_to_keep)
        routes, joins, named = self._routes(routed), routed.join, None
        replaced = f"{routes.pop('route')} AS route"
        if names:
            columns = [pa.array(each, pa.string()) for each in zip(*names, strict=True)]
            named = self.database.table_of("names", pa.table(columns, ["key", "name", "tier"]))
            replaced += """,
                    coalesce(by_name.name, by_token.name, t.caller) AS caller,
                    coalesce(by_name.tier, by_token.tier, t.tier) AS tier"""
            joins += f"""
                LEFT JOIN {named} by_name ON by_name.key = t.caller
                LEFT JOIN {named} by_token ON by_token.key = t.token"""
        query = f"""
            FROM (SELECT *, coalesce(caller, client_ip, {literal(NO_NAME)}) AS name FROM (
                SELECT t.* REPLACE ({replaced}),
                    {", ".join(f"{each} AS {name}" for name, each in routes.items())},
                    t.caller AS caller_id,
                    CASE WHEN caller_kind = 'guest' THEN client_ip ELSE t.caller END AS client,
                    time_us + coalesce((duration_ms * 1000)::BIGINT, 0) AS end_us
                FROM {self._identified()} t {joins}
            ))
            WHERE {condition}
        """
        view = self.database.view_of("requests_under_policy", query, named, routed.table, condition)
        return view.standing_for(query)

    def _routes(self, routed: Routing) -> dict[str, Sql]:
        stored = column("route")
        named = case(
            (path_matches(self.snapshot, pattern), name)
            for name, patterns in self.policy.routes.items()
            for pattern in patterns
        ).cast("VARCHAR")
        whole = sorted(self.policy.routes_to_keep.without_operation)
        operation = when(stored.is_not_null() & ~stored.is_in(whole), self.snapshot["operation"])
        shown = routed["template"].or_else(stored)
        return {
            "route": named.or_else(
                shown if operation.is_absent else joined("#", [shown, operation]).unless("")
            ),
            "stated_route": named.or_else(when(routed["is_stated"], routed["template"]), stored),
            "plain_route": named.or_else(stored),
            "operation_number": routed["operation_number"],
        }

    def _identified(self) -> str:
        """The stored requests, with the callers and tiers that the policy's `identity` names."""
        snapshot, replaced = self.snapshot, {}
        for name, probe in self.policy.identity.probes().items():
            found, is_lacking = snapshot.probe(probe), self.surely_lacks(probe)
            replaced[name] = found.or_else(when(is_lacking, column(name))).cast("VARCHAR")
            if name == "caller":
                kinds: list[tuple[Sql, Value]] = [
                    (found.is_not_null(), "name"),
                    (is_lacking, column("caller_kind")),
                ]
                replaced["caller_kind"] = case(kinds, "unknown")
        listed = ", ".join(f"{value} AS {name}" for name, value in replaced.items())
        return f"(SELECT * REPLACE ({listed}) FROM traffic)" if replaced else "traffic"

    def __str__(self) -> str:
        return str(self.table)

    def __getitem__(self, name: str) -> Sql:
        """A column. One that no request has is a constant NULL."""
        return column(name) if name in (*_NAMED, *ROUTING_COLUMNS) else self.snapshot[name]

    @property
    def route_names(self) -> list[Sql]:
        """What a policy may call a request's route."""
        route, has_operations = self["route"], not self.snapshot["operation"].is_absent
        return [route, self["plain_route"], *[route.part("#", 1)] * has_operations]

    def rolled_up(self, outputs: str, where: Sql = TRUE, *, adding: Adding = None) -> Sql:
        """See `store/rollups.py`. The result must be held for as long as a query reads it."""
        return rolled_up(self.snapshot, outputs, self, where, adding=adding)

    def rolled_up_from(
        self, columns: Mapping[str, Sql], outputs: str, where: Sql = TRUE, *, adding: Adding = None
    ) -> Sql:
        """Like `rolled_up`, but `outputs` and `where` read these columns alone."""
        each_request = select({**columns, "segment": column("segment")}, self)
        return rolled_up(self.snapshot, outputs, f"({each_request})", where, adding=adding)

    def has_any(self, condition: Sql) -> bool:
        if condition.is_constant or not self.snapshot.saved:
            return self.database.has_rows(self, condition)
        counts = self.rolled_up("count(*)", condition)
        return self.database.has_rows(counts)

    def remembered(self, query: str) -> pa.Table:
        """A small result that later page views are likely to want again."""
        return self.snapshot.memo.get(query, lambda: self.database.arrow(query))

    @property
    def looks_refused(self) -> Sql:
        """As the log says, or else as its status tells. `View.refused` has the last word."""
        limits = self.policy.quota_limits
        in_backend = sorted({each.status for each in limits if each.runs_in == "backend"})
        in_gateway = not limits or any(each.runs_in == "gateway" for each in limits)
        by, status = self["refused_by"], self["status"]
        said: list[tuple[Sql, Value]] = [
            (by.eq(LIMITER), in_gateway),
            (by.eq(BACKEND), status.is_in(in_backend)),
        ]
        by_status = status.is_in(self.policy.refusal_statuses)
        return case(said, when(by.is_null(), by_status, False))

    def has_status(self, statuses: Iterable[str]) -> Sql:
        return any_of(self["status"].between(*status_range(each)) for each in statuses)

    def where_logged(self, name: str, condition: Sql) -> Sql:
        """False for the odd request that lacks the column, but unknown if its log often does."""
        if name not in self.snapshot.columns:
            return null("BOOLEAN")
        is_usual = self.snapshot.usually_has(name)
        return when(column(name).is_null(), when(is_usual, False), condition).shared()

    def logged(self, side: str, header: str) -> Sql:
        """Whether the log would show this header if it was sent."""
        if header_key(header) == "authorization":
            return self["auth_scheme"].is_not_null()
        listed = self[f"{side}_headers_logged"]
        return (listed.eq(ALL_LOGGED) | _lists(listed, header)).is_true().shared()

    def surely_lacks(self, probe: Probe) -> Sql:
        """Whether a request for which this probe is NULL really has no such value."""
        snapshot, is_lacking = self.snapshot, TRUE
        if probe.part == "field":
            is_lacking = snapshot.comes_from(lambda source: source.traits.filled[probe.column] > 0)
        elif probe.part == "request_header":
            # One that was sent has no value only if the log withholds it.
            is_lacking = (~self.sent("request", probe.names[0])).is_true()
        return is_lacking & snapshot.captured(probe)

    def sent(self, side: Side, header: str) -> Sql:
        """Whether the header was sent. NULL if the log would not show it."""
        if self[f"{side}_headers_logged"].is_absent:
            return null("BOOLEAN")
        shown = _lists(self[f"{side}_header_names"], header).shared()
        return case([(shown, True), (self.logged(side, header), False)]).shared()


def _lists(names: Sql, header: str) -> Sql:
    return names.contains(f",{header_key(header)},")
