"""Logs in a bucket, on a moto server on loopback, beside the same files on disk."""

import gzip
import logging
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

from moto.core import DEFAULT_ACCOUNT_ID
from moto.moto_server.werkzeug_app import create_backend_app
from moto.s3.models import s3_backends
from werkzeug.serving import make_server

from benchmarks.logs import Log
from benchmarks.timing import GATEAUDIT, Bench, heading, row

_OBJECTS = 200


@contextmanager
def _served(folder: Path) -> Iterator[str]:
    """Gives the URL of its files. The commands that run meanwhile reach only this server."""
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    backend = s3_backends[DEFAULT_ACCOUNT_ID]["aws"]
    backend.create_bucket("logs", "us-east-1")
    for each in folder.iterdir():
        backend.put_object("logs", each.name, each.read_bytes())
    server = make_server("127.0.0.1", 0, create_backend_app("s3"), threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    settings = {name: e for name, e in os.environ.items() if not name.startswith("AWS_")} | {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.port}",
        "AWS_ACCESS_KEY_ID": "made-up-id",
        "AWS_SECRET_ACCESS_KEY": "made-up-secret",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    try:
        with mock.patch.dict(os.environ, settings, clear=True):
            yield "s3://logs/"
    finally:
        server.shutdown()
        backend.reset()


def buckets(bench: Bench) -> None:
    heading(f"{bench.requests:,} requests in {_OBJECTS} gzipped files")
    folder = Log(requests=bench.requests).write_files(bench.folder / "objects", _OBJECTS)
    for each in list(folder.iterdir()):
        each.with_suffix(".log.gz").write_bytes(gzip.compress(each.read_bytes(), 4))
        each.unlink()
    store = bench.folder / "bucket.store"
    with _served(folder) as url:
        on_disk, in_bucket = (
            [
                bench.time(GATEAUDIT, "ingest", logs, "--store", store, fresh=fresh)
                for fresh in (store, None)
            ]
            for logs in (folder, url)
        )
    for work, usual, timing in zip(("`ingest`", "`ingest` again"), on_disk, in_bucket, strict=True):
        row(f"{work}, from disk", usual)
        row(f"{work}, from S3 on loopback", timing, timing.seconds / usual.seconds, "from disk")
