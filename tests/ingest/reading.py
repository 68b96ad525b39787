"""Reading a log's text, for the tests of formats."""

import time
from dataclasses import dataclass

from gateaudit.audit.opening import open_snapshot
from gateaudit.store.health import health_of
from gateaudit.store.plan import ReadOptions
from tests.helpers import START, write

CLF = '192.0.2.{n} - - [{time}] "GET /v1/{n} HTTP/1.1" 200 51 "-" "demo/1"'


def clock(seconds):
    return time.strftime("%d/%b/%Y:%H:%M:%S +0000", time.gmtime(START + seconds))


@dataclass
class Read:
    rows: list
    rejected: dict
    messages: int
    notes: str
    problems: list


def read(text, columns="path", **options):
    log = write("test.log", text if isinstance(text, str) else "".join(f"{e}\n" for e in text))
    with open_snapshot([log], options=ReadOptions(**options), limits_only=True) as snapshot:
        health = health_of(snapshot)
        rows = snapshot.database.rows(f"SELECT {columns} FROM requests ORDER BY id")
        return Read(
            [tuple(each.values()) for each in rows],
            {each.reason: each.lines for each in health.rejected},
            health.gateway_messages,
            "\n".join(health.notes),
            health.problems,
        )
