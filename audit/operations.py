"""Which operations of the OpenAPI file the traffic exercised."""

from dataclasses import dataclass

from gateaudit.audit.rules.conditions import is_success
from gateaudit.policies.view import View


@dataclass(frozen=True)
class OperationUse:
    method: str
    route: str
    operation_id: str | None
    deprecated: bool
    requests: int
    served: int
    """Those that were answered 2xx, without which its schema was never put to the test."""


def operations_used(view: View) -> list[OperationUse]:
    """In the file's order. There are none without a file."""
    if not view.policy.api:
        return []
    parts = view.rolled_up(
        f"operation_number, count(*) AS requests, count(*) FILTER ({is_success(view)}) AS served"
    )
    counts = view.database.rows(
        f"SELECT operation_number, sum(requests), sum(served) FROM {parts} GROUP BY 1"
    )
    found = {row.pop("operation_number"): row.values() for row in counts}
    return [
        OperationUse(e.method, e.routes[0], e.operation_id, e.deprecated, *found.get(n, (0, 0)))
        for n, e in enumerate(view.policy.api.operations)
    ]
