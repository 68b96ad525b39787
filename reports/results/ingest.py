"""The result of an ingest."""

from gateaudit.ingest.run import Ingested
from gateaudit.reports.results.base import LogResult
from gateaudit.reports.store import lacks
from gateaudit.store.health import health_of
from gateaudit.store.snapshot import Snapshot


class IngestResult(LogResult):
    """The requests and rejected lines are those of the whole store."""

    files: int
    added: int
    repeated: int
    formats: dict[str, int]
    lacks: list[str]

    @staticmethod
    def of(ingested: Ingested, snapshot: Snapshot) -> "IngestResult":
        own = {
            "problems": health_of(snapshot).problems_of(ingested.sources),
            "lacks": lacks(snapshot),
        }
        return IngestResult.model_validate(LogResult.about(snapshot) | vars(ingested) | own)
