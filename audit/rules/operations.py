"""What the rules that need an OpenAPI file ask about a request's operation."""

from collections.abc import Callable

import pyarrow as pa

from gateaudit.audit.rules.base import Rule
from gateaudit.core.sql import FALSE, Sql, all_of, column, when
from gateaudit.policies.openapi.operations import Api, Operation
from gateaudit.policies.view import View

OPERATION = column("operation_number")


class ContractRule(Rule):
    judges_api = True


def api_of(view: View) -> Api:
    assert view.policy.api
    return view.policy.api


def is_among(view: View, wanted: Callable[[Operation], bool]) -> Sql:
    """Whether the request's operation is one of these. NULL if its log lacks what tells."""
    numbers = [n for n, each in enumerate(api_of(view).operations) if wanted(each)]
    is_told = all_of(
        view.where_logged(name, column(name).is_not_null()).is_not_null()
        for name in ("method", "path")
    )
    return when(is_told, OPERATION.is_in(numbers).is_true()).shared() if numbers else FALSE


def named(view: View) -> Sql:
    """The file's own name for the operation, if it has one."""
    ids = [
        each.operation_id and f"operation {each.operation_id}" for each in api_of(view).operations
    ]
    table = pa.table({"key": range(len(ids)), "value": pa.array(ids, pa.string())})
    return view.database.table_of("operation_ids", table).lookup(OPERATION)


def answers(view: View) -> list[tuple[int, int]]:
    """Each operation's number, with each status that it answered."""
    parts = view.rolled_up(
        f"{OPERATION}, status", OPERATION.is_not_null() & column("status").is_not_null()
    )
    found = view.database.rows(f"SELECT DISTINCT * FROM {parts} ORDER BY ALL")
    return [(each["operation_number"], each["status"]) for each in found]


def requiring_header(view: View) -> list[tuple[str, Sql]]:
    """For each header that the file requires of some responses: whether it does of this one."""
    api, keys = api_of(view), dict[str, list[int]]()
    for number, status in answers(view):
        response = api.operations[number].response_to(status)
        for name in response.required_headers if response else ():
            keys.setdefault(name, []).append(number * 1000 + status)
    own = OPERATION * 1000 + view["status"]
    return [
        (name, view.where_logged("status", own.is_in(each).is_true()))
        for name, each in sorted(keys.items())
    ]
