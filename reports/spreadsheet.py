"""A table as a workbook. CSV leaves columns and long ids to the reader's locale and guesses."""

import io
from datetime import date, datetime, tzinfo

import pyarrow as pa
import xlsxwriter

from gateaudit.core.errors import InputError
from gateaudit.reports.escaping import printable

MOST_ROWS = 200_000
"""A sheet holds a million, but writing that many would keep a viewer waiting for minutes."""


def to_xlsx(reader: pa.RecordBatchReader, zone: tzinfo) -> bytes:
    """Text stays text, whatever it looks like. Times are in `zone`, which their heading names."""
    output = io.BytesIO()
    with xlsxwriter.Workbook(output, {"constant_memory": True, "nan_inf_to_errors": True}) as book:
        sheet, bold = book.add_worksheet(), book.add_format({"bold": True})
        moment, day = (
            book.add_format({"num_format": each})
            for each in ("yyyy-mm-dd hh:mm:ss.000", "yyyy-mm-dd")
        )
        sheet.freeze_panes(1, 0)
        sheet.set_column(0, len(reader.schema) - 1, 24)
        for place, field in enumerate(reader.schema):
            suffix = f" ({zone})" if pa.types.is_timestamp(field.type) else ""
            sheet.write_string(0, place, field.name + suffix, bold)
        rows = (row for batch in reader for row in batch.to_pylist())
        for number, row in enumerate(rows, 1):
            if number > MOST_ROWS:
                raise InputError(f"a workbook takes at most {MOST_ROWS:,} rows: use CSV")
            for place, value in enumerate(row.values()):
                if isinstance(value, datetime):
                    local = value.astimezone(zone).replace(tzinfo=None)
                    sheet.write_datetime(number, place, local, moment)
                elif isinstance(value, date):
                    sheet.write_datetime(number, place, value, day)
                elif isinstance(value, bool | int | float):
                    sheet.write(number, place, value)
                elif value is not None:
                    sheet.write_string(number, place, printable(str(value)))
    return output.getvalue()
