"""`--trace-sql`"""

import logging

from gateaudit.cli.output import note
from gateaudit.core.sql.database import TRACE


class _ToStderr(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        for line in record.getMessage().split("\n"):
            note(line)


def trace_queries() -> None:
    TRACE.handlers = [_ToStderr()]
    TRACE.setLevel(logging.DEBUG)
