"""Clients that react to a clock-minute limit, written apart from the forecast that they test."""

import heapq
import math
import random
from collections import Counter

MINUTES = 20
KINDS = {"quiet": 2, "ignores": 2, "pauses": 3, "retries": 3, "hammers": 1}


def demand(rng, kind):
    now, times = 0, []
    while now < MINUTES * 60:
        busy = kind in ("ignores", "pauses") or (kind != "quiet" and now // 60 % 6 == 1)
        now += rng.expovariate((85 if busy else 12) / 60)
        times.append(round(now, 3))
    return times


def run(seed, limit):
    records = []
    for kind, count in KINDS.items():
        for number in range(count):
            rng = random.Random(f"{seed} {kind} {number}")
            pending = [(at, operation, 1) for operation, at in enumerate(demand(rng, kind))]
            used, quiet_until = Counter(), 0
            while pending and pending[0][0] < MINUTES * 60:
                now, operation, attempt = heapq.heappop(pending)
                if now < quiet_until:
                    continue
                used[now // 60] += 1
                record = {
                    "at": now,
                    "caller": f"{kind}-{number}",
                    "path": f"/{operation}",
                    "duration_ms": 20,
                }
                if used[now // 60] > limit:
                    told = math.ceil(60 - now % 60)
                    record |= {"status": 429, "response_headers": {"Retry-After": str(told)}}
                    wait = (
                        3
                        if kind == "hammers"
                        else told * (2 ** (attempt - 1) if kind == "retries" else 1)
                        + rng.uniform(0, 5)
                    )
                    if kind in ("pauses", "hammers") or (kind != "ignores" and attempt < 3):
                        if kind != "hammers" or attempt < 4:
                            heapq.heappush(pending, (round(now + wait, 3), operation, attempt + 1))
                        quiet_until = round(now + wait, 3) if kind == "pauses" else 0
                records.append(record)
    return sorted(records, key=lambda each: each["at"])


def refusals(records):
    return Counter(each["caller"] for each in records if each.get("status") == 429)
