"""Narrowing to a caller and a route that a viewer picks, and what there is to pick from."""

import pyarrow as pa

from gateaudit.audit.choosing import ROUTE, of_caller, of_route
from gateaudit.core.errors import InputError
from gateaudit.core.sql import Table
from gateaudit.policies.model import Policy
from gateaudit.policies.view import View
from gateaudit.reports.questions.summary import caller_traffic, route_counts
from gateaudit.store.snapshot import Chosen, Snapshot


def narrowed(snapshot: Snapshot, policy: Policy, caller: str, route: str) -> Snapshot:
    """A caller or a route that is silent in this range gives no requests, and no error."""
    try:
        return of_route(of_caller(snapshot, policy, caller or None), policy, route or None)
    except InputError:
        return snapshot.only(Chosen("", pa.table({"id": pa.array([], pa.int64())}), caller or None))


def caller_named(text: str, policy: Policy, whole: Snapshot) -> str:
    """The name that reports give a caller. Unlike `text`, which may be a token, it is no secret."""
    if (chosen := of_caller(whole, policy, text).chosen) and chosen.caller:
        return chosen.caller
    raise InputError("there are no requests")


def route_named(text: str, policy: Policy, whole: Snapshot) -> str:
    """It is an error unless some request has this route."""
    of_route(whole, policy, text)
    return text.strip()


def busiest_callers(view: View, most: int) -> list[str]:
    return _busiest(view, caller_traffic(view), "caller", most)


def busiest_routes(view: View, most: int) -> list[str]:
    return _busiest(view, route_counts(view), str(ROUTE), most)


def _busiest(view: View, counts: Table, name: str, most: int) -> list[str]:
    found = view.remembered(
        f"SELECT {name} FROM {counts} WHERE {name} <> '' ORDER BY requests DESC, 1 LIMIT {most}"
    )
    return list(found[0].to_pylist())
