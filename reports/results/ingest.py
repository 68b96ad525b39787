"""The result of an ingest."""

from gateaudit.ingest.run import Ingested
from gateaudit.reports.results.base import LogResult, Record
from gateaudit.reports.store import lacks
from gateaudit.store.health import health_of
from gateaudit.store.snapshot import Snapshot


class UnreadValues(Record):
    cause: str
    requests: int
    file: str
    first_line: int


class IngestResult(LogResult):
    """The requests and rejected lines are those of the whole store."""

    files: int
    added: int
    repeated: int
    formats: dict[str, int]
    lacks: list[str]
    gateway_messages: int
    """Lines that the gateway wrote about itself. They are neither requests nor rejected."""
    unread: list[UnreadValues]

    @staticmethod
    def of(ingested: Ingested, snapshot: Snapshot) -> "IngestResult":
        own = {
            "problems": health_of(snapshot).problems_of(ingested.sources),
            "lacks": lacks(snapshot),
            "gateway_messages": health_of(snapshot).gateway_messages,
            "unread": health_of(snapshot).unread,
        }
        return IngestResult.model_validate(LogResult.about(snapshot) | vars(ingested) | own)
