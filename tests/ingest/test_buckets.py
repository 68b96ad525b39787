"""Logs in S3, on a moto server on loopback that can be made to refuse, lose or break objects."""

import gzip
import logging
import threading
from collections import Counter

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from moto.core import DEFAULT_ACCOUNT_ID
from moto.moto_server.werkzeug_app import create_backend_app
from moto.s3.models import s3_backends
from werkzeug.serving import make_server

import gateaudit
from gateaudit.ingest.inputs import buckets, find_logs
from tests.helpers import START, cli, combined, stored

DENIED = b"<Error><Code>AccessDenied</Code><Message>Access Denied</Message></Error>"


class Storage:
    def __init__(self):
        self.app = create_backend_app("s3")
        self.backend = s3_backends[DEFAULT_ACCOUNT_ID]["aws"]
        self.clear()

    def clear(self):
        self.backend.reset()
        self.backend.create_bucket("logs", "us-east-1")
        self.downloads = Counter()
        self.fails = lambda key, environ: None

    def put(self, key, content):
        self.backend.put_object(
            "logs", key, content.encode() if isinstance(content, str) else content
        )

    def __call__(self, environ, respond):
        key = environ["PATH_INFO"].removeprefix("/logs").lstrip("/")
        if status := self.fails(key, environ):
            respond(status, [("Content-Type", "application/xml")])
            return [DENIED if status.startswith("403") else b""]
        self.downloads[key] += bool(key) and environ["REQUEST_METHOD"] == "GET"
        return self.app(environ, respond)


@pytest.fixture(scope="module")
def server():
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    running = make_server("127.0.0.1", 0, Storage(), threaded=True)
    threading.Thread(target=running.serve_forever, daemon=True).start()
    yield running
    running.shutdown()


@pytest.fixture
def storage(server, monkeypatch):
    monkeypatch.delenv("AWS_ENDPOINT_URL_S3", raising=False)
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.port}")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "made-up-id")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "made-up-secret")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    server.app.clear()
    return server.app


def ingest(url="s3://logs/"):
    return cli("ingest", url, "--store", "store")


def test_more_objects_than_one_listing_holds_are_stored_once_and_downloaded_once(storage):
    for n in range(1100):
        storage.put(f"lb/{n:04}.log.gz", gzip.compress(combined(2, 2 * n).encode()))
    storage.put("lb/copy.log", combined(2))
    storage.put("lb/empty.log.gz", gzip.compress(b""))
    storage.put(
        "lb/ELBAccessLogTestFile", "Enable AccessLog for ELB: app/lb/1 at 2027-01-15T08:00:00Z"
    )
    assert (ingest("s3://logs/lb").code, stored()) == (0, 2200)
    storage.downloads.clear()
    storage.put("lb/new.log", combined(3, 5000))
    assert (ingest("s3://logs/lb").code, stored()) == (0, 2203)
    assert +storage.downloads == {"lb/new.log": 1}


def test_an_object_that_is_replaced_at_once_by_one_of_its_size_is_read_again(storage):
    for first in (100, 110):
        storage.put("a.log", combined(3, first))
        assert ingest().code == 0
    assert stored() == 6


@pytest.mark.parametrize(
    ("url", "keys"),
    [
        ("s3://logs/a", "a/1.log a/b/2.log a/b/3.gz"),
        ("s3://logs/a/b/", "a/b/2.log a/b/3.gz"),
        ("s3://logs/a/1.log", "a/1.log"),
        ("s3://logs/2027-01", "2027-01-14.log 2027-01-15/x.log"),
        ("s3://logs/a/*.log", "a/1.log"),
        ("s3://logs/a/**/*.log", "a/1.log a/b/2.log"),
        ("s3://logs/*/b/?.gz", "a/b/3.gz"),
        ("s3://logs/ab/one [1]+ё.log", "ab/one [1]+ё.log"),
    ],
)
def test_a_url_is_an_object_a_prefix_or_a_glob(storage, url, keys):
    for key in ("a/1.log", "a/.tmp", "a/b/2.log", "a/b/3.gz", "ab/one [1]+ё.log", "a/b/"):
        storage.put(key, "")
    for key in ("2027-01-14.log", "2027-01-15/x.log", "2027-02-01.log"):
        storage.put(key, "")
    assert " ".join(each.name.removeprefix("s3://logs/") for each in find_logs([url])) == keys


@pytest.mark.parametrize(
    ("status", "cause"), [("403 Forbidden", "access is denied"), ("404 Not Found", "not there")]
)
def test_an_object_that_cannot_be_had_is_no_proof_until_it_has_been_read(storage, status, cause):
    storage.put("a.log", combined(3))
    storage.put("b.log", combined(3, 10))
    storage.fails = lambda key, environ: (
        key == "b.log" and environ["REQUEST_METHOD"] == "GET" and status
    )
    result = ingest()
    assert result.code == 3 and "s3://logs/b.log" in result.err and cause in result.err
    assert ingest("s3://logs/b.log").code == 2
    assert ingest("s3://logs/a.log").code == 0
    assert cli("audit", "--store", "store", "--fail-on", "never").code == 3
    storage.fails = lambda key, environ: None
    assert (ingest().code, stored()) == (0, 6)
    assert cli("audit", "--store", "store", "--fail-on", "never").code == 0


@pytest.mark.parametrize("packed", [False, True])
def test_a_download_that_breaks_off_stores_nothing_and_is_made_again(storage, monkeypatch, packed):
    monkeypatch.setattr(buckets, "_REQUEST_BYTES", 1 << 16)
    content = combined(40_000).encode()
    content = gzip.compress(content, 0) if packed else content
    storage.put("a.log", content)

    def late_in_the_object(key, environ):
        start = int(environ.get("HTTP_RANGE", "bytes=0-")[6:].split("-")[0])
        return start > len(content) * 0.6 and "403 Forbidden"

    storage.fails = late_in_the_object
    result = ingest()
    assert (result.code, stored()) == (3, 0) and "broke off" in result.err
    storage.fails = lambda key, environ: None
    assert (ingest().code, stored()) == (0, 40_000)


def test_a_bad_url_or_bucket_names_the_cause_and_no_credential(storage):
    for url, cause in (
        ("s3://logs/nothing", "no object has this name"),
        ("s3://missing/a/", "no object has this name"),
        ("s3://id:s3cr3t@logs/a", "credentials in the environment"),
        ("s3://logs/a?sig=s3cr3t", "credentials in the environment"),
        ("https://127.0.0.1/a?sig=s3cr3t", "https:// cannot be read"),
    ):
        result = ingest(url)
        assert result.code == 2 and cause in result.err and "s3cr3t" not in result.err
    storage.fails = lambda key, environ: "403 Forbidden"
    result = ingest()
    assert result.code == 2 and "access is denied" in result.err
    assert "--follow is for local files" in cli("ingest", "s3://logs/", "--follow").err


def test_the_library_reads_parquet_from_a_bucket(storage):
    sink = pa.BufferOutputStream()
    pq.write_table(pa.table({"time": [START], "path": ["/a"], "status": [429]}), sink)
    storage.put("a.parquet", sink.getvalue().to_pybytes())
    with gateaudit.open_logs("s3://logs/a.parquet") as logs:
        found = logs.query("SELECT file, path FROM requests").to_pylist()
    assert found == [{"file": "s3://logs/a.parquet", "path": "/a"}]
