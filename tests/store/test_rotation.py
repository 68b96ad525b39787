import subprocess
import time
from contextlib import closing
from pathlib import Path

import pytest

from gateaudit.audit.opening import ingest_logs
from gateaudit.ingest.follow import Follower
from tests.helpers import combined, query, write


@pytest.mark.parametrize(
    "mode",
    [
        "create",
        "nocreate",
        "create, compress",
        "create, compress, delaycompress",
        "copytruncate",
        "copytruncate, compress",
        "copytruncate, dateext, dateformat -%Y%m%d%s",
        "copy",
        "renamecopy, create",
        "create, compress, olddir old, createolddir",
        "create, rotate 0",
    ],
)
def test_follow_loses_no_line_to_logrotate(logrotate_program, mode):
    log = write("logs/access.log", combined(100)).resolve()
    settings = "\n".join(["rotate 5", *mode.split(", ")])
    config = write("rotate.conf", f"{log} {{\n{settings}\n}}\n")
    config.chmod(0o600)
    log.parent.chmod(0o700)
    written, notes = 100, []

    def append(count):
        nonlocal written
        with log.open("a") as file:
            file.write(combined(count, written))
        written += count

    def catch_up():
        while logs := follower.look() or follower.look():
            ingest_logs(logs, "store")

    with closing(Follower(["logs/access.log"], Path("store"), notes.append)) as follower:
        catch_up()
        for _ in range(2):
            append(50)
            subprocess.run([logrotate_program, "-f", "-s", "state", config], check=True)
            append(10)
            catch_up()
            # A dated name must differ from the last one.
            time.sleep(1 if "dateext" in mode else 0)
    counts = query("SELECT count(*) AS n, count(DISTINCT path) AS paths FROM requests")
    assert (counts, notes) == ([{"n": written, "paths": written}], [])
