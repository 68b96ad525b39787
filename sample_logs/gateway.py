"""A small model of a gateway and its clients. It shares no code with the replay that it tests."""

import heapq
import json
import math
import random
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

DAY_START = datetime(2026, 10, 14, tzinfo=UTC).timestamp()
HOUR = 3600


def at(hours: float) -> float:
    return DAY_START + hours * HOUR


@dataclass(frozen=True)
class Account:
    name: str | None
    token: str | None
    ip: str
    tier: str | None = None


@dataclass
class Call:
    time: float
    account: Account
    method: str
    path: str
    body: Any = None
    headers: dict[str, str] = field(default_factory=dict)


@dataclass
class Reply:
    status: int
    body: Any
    headers: dict[str, str] = field(default_factory=dict)
    seconds: float = 0.0


Client = Generator[Call, Reply, None]
Api = Callable[[Call, str], Reply]


@dataclass(frozen=True)
class Quota:
    limit: int
    used: int
    reset: float
    now: float

    @property
    def exceeded(self) -> bool:
        return self.used > self.limit

    @property
    def retry_after(self) -> int:
        return math.ceil(self.reset - self.now)

    def headers(self, *, reset: bool = True) -> dict[str, str]:
        return {
            "X-RateLimit-Limit": str(self.limit),
            "X-RateLimit-Remaining": str(max(self.limit - self.used, 0)),
            **({"X-RateLimit-Reset": str(math.ceil(self.reset))} if reset else {}),
        }


class Windows:
    def __init__(self, *, on_the_clock: bool) -> None:
        self._on_the_clock = on_the_clock
        self._open: dict[Any, tuple[float, int]] = {}

    def hit(self, key: Any, limit: int, now: float) -> Quota:
        reset, used = self._open.get(key, (0, 0))
        if now >= reset:
            reset, used = round(now // 60 * 60 + 60 if self._on_the_clock else now + 60, 3), 0
        self._open[key] = reset, used + 1
        return Quota(limit, used + 1, reset, now)


def office_hours(rng: random.Random, count: int) -> list[float]:
    """Arrivals that rise towards noon and thin out at night."""
    hours = (
        rng.gauss(12, 3.4) if rng.random() < 0.85 else rng.uniform(0, 24) for _ in range(count)
    )
    return sorted(at(each % 24) for each in hours)


def patient(call: Call, rng: random.Random) -> Generator[Call, Reply, tuple[Reply, float]]:
    """Backs off as all three documents ask. Returns the last reply and when it came."""
    first_delay = 0.0
    for attempt in range(3):
        reply = yield call
        answered = call.time + reply.seconds
        if reply.status != 429:
            break
        told = float(reply.headers.get("Retry-After", 60))
        first_delay = first_delay or told
        wait = max(first_delay * 2**attempt, told) + rng.uniform(0.6, 5)
        call = Call(answered + wait, call.account, call.method, call.path, call.body, call.headers)
    return reply, answered


def one_by_one(calls: Iterable[Call], rng: random.Random) -> Client:
    free = 0.0
    for call in calls:
        call.time = max(call.time, free + rng.uniform(0.05, 0.3))
        _, free = yield from patient(call, rng)


def hammering(calls: Iterable[Call], rng: random.Random) -> Client:
    free = 0.0
    for call in calls:
        call.time = max(call.time, free + rng.uniform(0.05, 0.2))
        while (reply := (yield call)).status == 429:
            call.time += reply.seconds + 0.5
        free = call.time + reply.seconds


def run(api: Api, clients: list[Client], rng: random.Random) -> Iterator[str]:
    """Lines in the native format, in order of completion as a gateway writes them."""
    firsts = [next(each) for each in clients]
    pending = [(call.time, position, call) for position, call in enumerate(firsts)]
    heapq.heapify(pending)
    lines = []
    while pending:
        _, position, call = heapq.heappop(pending)
        call.time = round(call.time, 3)
        request_id = f"{rng.getrandbits(48):012x}"
        reply = api(call, request_id)
        typical = 0.004 if reply.status == 429 else 0.035 if call.method == "GET" else 0.09
        reply.seconds = round(reply.seconds + typical * rng.lognormvariate(0, 0.5), 3)
        lines.append((call.time + reply.seconds, _line(call, reply, request_id)))
        try:
            call = clients[position].send(reply)
            if call.time < at(24):
                heapq.heappush(pending, (call.time, position, call))
        except StopIteration:
            pass
    return (line for _, line in sorted(lines))


def _line(call: Call, reply: Reply, request_id: str) -> str:
    account = call.account
    sent, answered = (
        "" if each is None else json.dumps(each, ensure_ascii=False, separators=(",", ":"))
        for each in (call.body, reply.body)
    )
    record = {
        "time": datetime.fromtimestamp(call.time, UTC).isoformat(timespec="milliseconds"),
        "request_id": request_id,
        "client_ip": account.ip,
        "caller": account.name,
        "tier": account.tier,
        "method": call.method,
        "path": call.path,
        "status": reply.status,
        "duration_ms": round(reply.seconds * 1000),
        "request_bytes": len(sent.encode()),
        "response_bytes": len(answered.encode()),
        "request_headers": {
            **({"Authorization": f"Bearer {account.token}"} if account.token else {}),
            **({"Content-Type": "application/json"} if sent else {}),
            **call.headers,
        },
        "response_headers": {"Content-Type": "application/json", **reply.headers},
        "request_body": sent,
        "response_body": answered,
    }
    logged = {key: value for key, value in record.items() if value is not None}
    return json.dumps(logged, ensure_ascii=False, separators=(",", ":")) + "\n"
