"""Bringing a store up to date: its format, its capture plan, and the masks on its rows."""

import atexit
import itertools
import os
import shutil
import tempfile
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gateaudit.core.arrays import columns_of, flags
from gateaudit.core.sql import Database
from gateaudit.ingest.blocks import MOST_THREADS, filled_by_source
from gateaudit.ingest.capture.masking import Masker
from gateaudit.ingest.capture.remasking import Remasker
from gateaudit.ingest.rejects import dated_rejects
from gateaudit.store.format_1 import recovered_reading
from gateaudit.store.manifest import FORMAT_VERSION, MANIFEST, Manifest, Segment, read_manifest
from gateaudit.store.plan import Capture
from gateaudit.store.segments import is_intact, read_segment
from gateaudit.store.transaction import Transaction, transaction

MASKS_RELEASE = 1
"""Raise this when a release masks more by itself. Every store then masks its rows again."""

Notify = Callable[[str], None]


def up_to_date(
    folder: str | Path, wanted: Capture | None = None, notify: Notify | None = None
) -> Path:
    """The store to read. For one that cannot be written, that may be a temporary copy."""
    folder, wanted = Path(folder), wanted or Capture()
    manifest = read_manifest(folder)
    if not _is_behind(folder, manifest, wanted):
        return folder
    if not os.access(folder, os.W_OK):
        copy = Path(tempfile.mkdtemp(prefix="gateaudit-"))
        atexit.register(shutil.rmtree, copy, ignore_errors=True)
        for name in (MANIFEST, *(each.name for each in manifest.segments)):
            with suppress(FileNotFoundError):
                shutil.copyfile(folder / name, copy / name)
        folder = copy
    with transaction(folder, create=False) as store:
        keep_up(store, wanted, notify)
    return folder


def _is_behind(folder: Path, manifest: Manifest, wanted: Capture) -> bool:
    overdue = (folder / name for name, until in manifest.retired.items() if not until)
    return (
        manifest.masks_release < MASKS_RELEASE
        or not wanted.secrets <= manifest.plan.secrets
        or any(map(Path.exists, overdue))
        or any(
            each.masks < manifest.masks_version and is_intact(folder, each)
            for each in manifest.segments
        )
    )


def keep_up(store: Transaction, wanted: Capture, notify: Notify | None = None) -> None:
    """Adds to the plan, and commits if any stored row had to change. Safe to kill and to repeat."""
    manifest = store.manifest
    is_behind = _is_behind(store.folder, manifest, wanted)
    if manifest.masks_release < MASKS_RELEASE or not wanted.secrets <= manifest.plan.secrets:
        manifest.masks_version += 1
        manifest.masks_release = max(manifest.masks_release, MASKS_RELEASE)
    manifest.plan = manifest.plan | wanted if store.writer.durable else wanted
    if manifest.version < FORMAT_VERSION or manifest.captures[-1:] != [manifest.plan.columns]:
        manifest.captures.append(manifest.plan.columns)
    manifest.version = FORMAT_VERSION
    _recover_readings(manifest)
    if not is_behind or not manifest.segments:
        if is_behind and manifest.generation:
            store.commit(at_once=True)
        return
    behind = [
        each
        for each in manifest.segments
        if each.masks < manifest.masks_version and store.is_intact(each)
    ]
    if notify and behind:
        rows = sum(each.rows for each in behind if each.kind == "requests")
        notify(f"applying new masks to {rows:,} stored requests")
    _rewrite(store, behind)
    # The old segments hold what has just been masked.
    store.commit(at_once=True)


def _recover_readings(manifest: Manifest) -> None:
    recovered = cache(
        lambda digest, zone, capture: recovered_reading(
            digest, zone, manifest.captures[capture], manifest.plan
        )
    )
    for source in manifest.sources.values():
        if source.format_1_settings and (
            reading := recovered(
                source.format_1_settings, source.reading.timezone, source.captures[0]
            )
        ):
            source.reading, source.format_1_settings = reading, ""


def _rewrite(store: Transaction, segments: list[Segment]) -> None:
    manifest, names = store.manifest, {each.name for each in segments}
    requests, rejects = (
        [e for e in segments if e.kind == kind] for kind in ("requests", "rejects")
    )
    with (
        Database(threads=1) as database,
        ThreadPoolExecutor(min(os.cpu_count() or 1, MOST_THREADS)) as pool,
    ):
        remask = Remasker(database, manifest.plan, manifest.hash_key)

        def rewritten(segment: Segment) -> tuple[Segment, dict[int, Counter[str]]]:
            table = read_segment(store.folder, segment)
            if segment.masks:
                return store.writer.write("requests", remask(table)), {}
            table = _from_format_1(table, manifest)
            return store.writer.write("requests", remask(table)), filled_by_source(table)

        results = list(pool.map(rewritten, requests))
    for _, filled in results:
        for number, counts in filled.items():
            manifest.sources[number].traits.filled += counts
    others = [each for each in manifest.segments if each.name not in names]
    manifest.segments = [*others, *(segment for segment, _ in results)]
    undated = [each for each in rejects if not each.masks]
    manifest.segments += dated_rejects(store, undated, manifest.segments)
    # Rejected lines hold no text of the log.
    manifest.segments += [
        e.model_copy(update={"masks": manifest.masks_version}) for e in rejects if e.masks
    ]
    for source in manifest.sources.values():
        for names_seen in (source.traits.request_headers, source.traits.response_headers):
            listed = sorted(names_seen)
            names_seen -= set(
                itertools.compress(listed, Masker(manifest.plan.secrets, "").matches_known(listed))
            )


def _from_format_1(table: pa.Table, manifest: Manifest) -> pa.Table:
    """A damaged segment that was restored may still have rows of sources that are gone."""
    table = table.filter(pc.is_in(table["source"], pa.array(manifest.sources, pa.int32())))
    numbers, which = np.unique(table["source"].to_numpy(), return_inverse=True)
    captures = np.array([manifest.sources[each].captures[0] for each in numbers.tolist()], np.int32)
    columns = columns_of(table) | {"capture": pa.array(captures[which])}
    if "response_body_state" in columns:
        # Format 1 called any body whole that was logged to its end, understood or not.
        state = columns["response_body_state"]
        shape = columns.get("response_shape", pa.nulls(len(table), pa.string()))
        is_json = flags(pc.match_substring_regex(shape, r'^[{\[]|^"JSON"'))
        is_json &= ~flags(pc.starts_with(shape, '{"type":"VARCHAR","data":["UBIGINT"]}'))
        is_empty = flags(
            pc.equal(columns.get("response_bytes", pa.nulls(len(table), pa.int64())), 0)
        )
        unread = flags(pc.equal(state, "whole")) & ~is_json & ~is_empty
        columns["response_body_state"] = pc.if_else(unread, "unread", state)
    return pa.table(columns)
