"""Each rule's examples: requests that must fire it, and near misses that must not."""

import json
import tempfile
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from gateaudit.audit.opening import open_snapshot
from gateaudit.audit.run import Audit, audit
from gateaudit.core.yaml_document import Section
from gateaudit.policies.model import Policy

START = 1_800_000_000
"""On a whole minute, so that examples can speak of windows."""

Request = dict[str, Any]


class Examples(Section):
    """Requests are in the native log format, over `_USUAL`.

    `at` is seconds from the start. `times` repeats one `every` so many seconds; `{n}` counts.
    """

    policy: dict[str, Any]
    fires: dict[str, list[Request]]
    passes: dict[str, list[Request]]
    unchecked: dict[str, list[Request]] = {}
    """Near misses that neither fire the rule nor pass it."""


_USUAL: Request = {
    "client_ip": "192.0.2.1",
    "method": "GET",
    "path": "/api/v1/items",
    "status": 200,
    "duration_ms": 20,
    "request_body": "",
    "response_body": '{"id": 1}',
}


@cache
def _all_examples() -> dict[str, Any]:
    path = Path(__file__).parent / "rules" / "examples.yaml"
    return dict(yaml.safe_load(path.read_text("utf-8")))


def examples_of(rule_id: str) -> Examples:
    return Examples.model_validate(_all_examples()[rule_id])


def example_lines(requests: Sequence[Request]) -> Iterator[str]:
    for position, request in enumerate(requests):
        own = {key: value for key, value in request.items() if key not in ("at", "times", "every")}
        headers = {"Authorization": "Bearer bcs_example0example0example"} | own.get(
            "request_headers", {}
        )
        own["request_headers"] = {
            name: value for name, value in headers.items() if value is not None
        }
        for count in range(request.get("times", 1)):
            time = START + request.get("at", position) + count * request.get("every", 1)
            record = {"time": f"{time:.3f}", **_USUAL, "response_headers": {}, **own}
            yield json.dumps(record).replace("{n}", str(count + 1)) + "\n"


def audit_requests(policy: Policy, requests: Sequence[Request]) -> Audit:
    """The result's figures and findings can be read, but its snapshot is closed."""
    with tempfile.TemporaryDirectory(prefix="gateaudit-") as folder:
        log = Path(folder) / "example.jsonl"
        log.write_text("".join(example_lines(requests)), "utf-8")
        with open_snapshot([log], policies=[policy]) as snapshot:
            return audit(snapshot, policy)


def dry_run(policy: Policy) -> Audit:
    """Audits one made-up request, which finds the mistakes that only DuckDB can."""
    return audit_requests(policy, [{}])
