"""Running a user's own SQL on a store."""

from collections.abc import Iterator
from contextlib import contextmanager

import duckdb
import pyarrow as pa

from gateaudit.core.errors import InputError
from gateaudit.store.snapshot import Snapshot


@contextmanager
def user_query(snapshot: Snapshot, text: str) -> Iterator[pa.RecordBatchReader]:
    """Only a SELECT is run: DuckDB's sandbox would still let COPY overwrite a segment."""
    try:
        statements = duckdb.extract_statements(text)
        if [each.type for each in statements] != [duckdb.StatementType.SELECT]:
            raise InputError("the store is read-only: give exactly one SELECT")
        yield snapshot.database.stream(text)
    except (duckdb.Error, pa.ArrowException, OSError) as error:
        reason = " ".join(str(error).split("\n\n")[0].splitlines()[:2])
        raise InputError(f"the query failed: {reason}") from None
