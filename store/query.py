"""Running a user's own SQL on a store."""

from collections.abc import Iterator
from contextlib import contextmanager

import duckdb
import pyarrow as pa

from gateaudit.core.errors import InputError
from gateaudit.core.sql import Table
from gateaudit.store.snapshot import Snapshot


@contextmanager
def user_query(
    snapshot: Snapshot, text: str, requests: Table | None = None
) -> Iterator[pa.RecordBatchReader]:
    """Only a SELECT is run: DuckDB's sandbox would still let COPY overwrite a segment.

    `requests` takes the place of the snapshot's own table of that name, for this query alone.
    """
    try:
        statements = duckdb.extract_statements(text)
        if [each.type for each in statements] != [duckdb.StatementType.SELECT]:
            raise InputError("the store is read-only: give exactly one SELECT")
        naming = f"CREATE TEMP VIEW requests AS FROM {requests};" if requests else ""
        yield snapshot.database.stream(naming + text)
    except (duckdb.Error, pa.ArrowException, OSError) as error:
        reason = " ".join(str(error).split("\n\n")[0].splitlines()[:2])
        raise InputError(f"the query failed: {reason}") from None
