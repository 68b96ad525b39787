"""A store is put through a random life, and held to a model of what it must contain."""

import gzip
import json
import random
from datetime import UTC, datetime
from pathlib import Path

import pytest

from tests.helpers import START, cli, killed_at, query, text_of_store, write

STORE = ["--store", "store"]


class Life:
    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.clock = self.rotations = 0
        self.files = {"logs/a.log": [], "logs/b.log": []}
        """The numbers of the requests in each. A number is also a request's second."""
        self.seen, self.pruned = set(), set()
        self.secrets, self.options = set(), ["--timezone", "Asia/Tokyo"]
        for name in list(self.files):
            self.grow(name)
        self.ingest()

    def line(self, number):
        key = f"k{random.Random(number).getrandbits(96):x}"
        self.secrets.add(key)
        local = datetime.fromtimestamp(START + number + 9 * 3600, UTC).replace(tzinfo=None)
        record = {
            "time": local.isoformat(),
            "path": f"/n/{number}/word{'abc'[number % 3]}x?api_key={key}",
            "status": 200,
            "response_headers": {"Warning": f"199 - {key} is old"},
        }
        return json.dumps(record) + "\n"

    def save(self, name):
        text = "".join(map(self.line, self.files[name])).encode()
        write(name, gzip.compress(text) if name.endswith(".gz") else text)

    def live(self):
        return self.rng.choice(["logs/a.log", "logs/b.log"])

    def grow(self, name=None):
        name, count = name or self.live(), self.rng.choice([8, 30, 200])
        self.files[name] += range(self.clock, self.clock + count)
        self.clock += count
        self.save(name)

    def trim(self):
        numbers = self.files[name := self.live()]
        # Enough of what is stored stays for the log to be known again.
        del numbers[: self.rng.randrange(max(len(self.seen.intersection(numbers)) - 5, 1))]
        self.save(name)

    def rotate(self):
        self.rotations += 1
        name = self.live()
        rotated = f"{name}.{self.rotations}{self.rng.choice(['', '.gz'])}"
        self.files[rotated], self.files[name] = self.files[name], []
        self.save(rotated)
        Path(name).unlink()
        self.grow(name)

    def ingest(self):
        result = cli("ingest", "logs", *STORE, *self.options)
        assert result.code == 0, result.err
        self.options = []
        self.seen.update(*self.files.values())
        self.verify()

    def change_policy(self):
        word = f"word{self.rng.choice('abc')}x"
        rules = {
            "leak.url": {"patterns": f"{word[:4]}[{word[4]}]x"},
            "leak.value": {"patterns": f"P{self.clock}"},
        }
        self.options = ["--policy", write("policy.yaml", json.dumps({"rules": rules}))]
        if self.rng.random() < 0.5:
            self.kill()
        self.secrets.add(word)
        self.ingest()

    def prune(self):
        before = self.rng.choice(sorted(self.seen - self.pruned))
        assert cli("prune", *STORE, "--before", START + before).code == 0
        self.pruned |= {each for each in self.seen if each < before}
        self.verify()

    def kill(self):
        killed_at(self.rng.randrange(1, 6), "ingest", "logs", *STORE, *self.options)
        self.ingest()

    def verify(self):
        rows = query(
            f"SELECT path, epoch(time)::INT - {START} AS second FROM requests ORDER BY time"
        )
        found = [(int(each["path"].split("/")[2]), each["second"]) for each in rows]
        assert found == [(each, each) for each in sorted(self.seen - self.pruned)]
        kept = text_of_store()
        assert [each for each in self.secrets if each in kept] == []


@pytest.mark.parametrize("seed", range(4))
def test_each_request_is_stored_once_and_no_secret_at_all(seed):
    life = Life(seed)
    steps = [life.grow, life.trim, life.rotate, life.ingest] * 3
    steps += [life.change_policy, life.prune] * 2 + [life.kill]
    life.rng.shuffle(steps)
    for step in (*steps, life.ingest):
        print(step.__name__)
        step()
