"""The recording of a small API behind nginx, whose own fields say what really happened."""

import gzip
import json

from tests.helpers import CASES

LOG, POLICY = CASES / "shop" / "json.log.gz", CASES / "shop" / "policy.yaml"
REFUSALS = {"acme": 189, "globex": 168, "initech": 95, "198.51.100.66": 75}


def records():
    return [json.loads(each) for each in gzip.decompress(LOG.read_bytes()).splitlines()]


def fits_a_terminal(text):
    lines = text.splitlines()
    return len(lines) < 40 and max(map(len, lines)) <= 100
