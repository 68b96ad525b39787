"""From LOG arguments to inputs: files, folders, globs, standard input and buckets."""

from collections.abc import Iterable
from pathlib import Path

from gateaudit.ingest.inputs.buckets import find_objects, is_url
from gateaudit.ingest.inputs.files import STDIN, LogFile, find_files
from gateaudit.ingest.inputs.interface import Input

__all__ = ["STDIN", "Input", "Log", "LogFile", "find_logs"]

Log = str | Path | Input


def find_logs(
    arguments: Iterable[Log], *, skip: Path | None = None, left_out: list[str] | None = None
) -> list[Input]:
    """Sorted by name, so that the order of the arguments changes nothing.

    `skip` is the store's folder. `left_out` gets the other things in folders that are not read.
    """
    left_out = [] if left_out is None else left_out
    found: dict[tuple[str, int | None], Input] = {}
    for given in arguments:
        if isinstance(given, Input):
            found[given.name, given.descriptor if isinstance(given, LogFile) else None] = given
            continue
        text = str(given)
        logs = find_objects(text, left_out) if is_url(text) else find_files(text, skip, left_out)
        found |= {(e.name, None): e for e in logs if e.named or (e.name, None) not in found}
    return sorted(found.values(), key=lambda log: log.name)
