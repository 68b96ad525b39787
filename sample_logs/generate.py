"""Writes the sample logs: `python -m gateaudit.sample_logs.generate FOLDER`.

Every name, token and address is made up. With `story=False` each day is free of faults.
"""

import gzip
import random
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from gateaudit.sample_logs.gateway import (
    Account,
    Call,
    Client,
    Reply,
    Windows,
    at,
    hammering,
    office_hours,
    one_by_one,
    patient,
    run,
)

SEED = 14


def _account(rng: random.Random, name: str, prefix: str, tier: str | None = None) -> Account:
    token = f"{prefix}_sample{rng.getrandbits(96):024x}"
    return Account(name, token, f"203.0.113.{rng.randrange(2, 250)}", tier)


def _burst(account: Account, start: float, paths: list[str]) -> list[Call]:
    return [Call(start, account, "GET", path) for path in paths]


def finance_os(rng: random.Random, story: bool) -> Iterator[str]:
    """A nightly sync runs into its limit, and a checkout plug-in hammers after 429."""
    windows, base = Windows(on_the_clock=False), "/api/v1/merchant"

    def api(call: Call, request_id: str) -> Reply:
        if "/webhooks/" in call.path:
            return Reply(200, {"received": True})
        if call.account.token is None:
            quota = windows.hit(call.account.ip, 10, call.time)
        elif call.method == "POST":
            quota = windows.hit((call.account.token, "payments"), 120, call.time)
        else:
            quota = windows.hit(call.account.token, 60, call.time)
        if quota.exceeded:
            body = {"message": "Too Many Attempts.", "retry_after": quota.retry_after}
            return Reply(429, body, quota.headers() | {"Retry-After": str(quota.retry_after)})
        if rng.random() < 0.01:
            return Reply(404, {"message": "Not found."}, quota.headers())
        status = 201 if call.method == "POST" else 200
        return Reply(
            status, {"data": {"id": rng.randrange(9000), "currency": "EUR"}}, quota.headers()
        )

    def shop(name: str, count: int) -> Client:
        account = _account(rng, name, "fos")
        calls = [
            Call(
                time,
                account,
                "POST",
                f"{base}/payments",
                {"order": order, "amount": rng.randrange(5, 400)},
            )
            if rng.random() < 0.3
            else Call(
                time, account, "GET", rng.choice([f"{base}/balance", f"{base}/payments/{order}"])
            )
            for order, time in enumerate(office_hours(rng, count), 1000)
        ]
        return one_by_one(calls, rng)

    shops = {"web-shop": 2600, "mobile-app": 1700, "pos-terminals": 1200, "marketplace": 800}
    shops |= {"subscriptions": 450, "ticketing": 300, "donations": 120, "staging": 60}
    clients = [shop(name, count) for name, count in shops.items()]
    provider, visitor = Account(None, None, "198.51.100.10"), Account(None, None, "192.0.2.77")
    hooks = [
        Call(t, provider, "POST", "/api/v1/webhooks/psp", {"event": n})
        for n, t in enumerate(office_hours(rng, 700))
    ]
    rates = [Call(time, visitor, "GET", "/api/v1/rates") for time in office_hours(rng, 200)]
    size, pages = (5, 900) if story else (100, 45)
    history = [f"{base}/transactions?per_page={size}&page={page}" for page in range(1, pages + 1)]
    clients += [one_by_one(each, rng) for each in (hooks, rates)]
    clients.append(one_by_one(_burst(_account(rng, "nightly-sync", "fos"), at(2), history), rng))
    if story:
        statuses = [f"{base}/payments/{order}" for order in range(5000, 5260)]
        clients.append(
            hammering(_burst(_account(rng, "checkout-plugin", "fos"), at(17.4), statuses), rng)
        )
    return run(api, clients, rng)


def bcs(rng: random.Random, story: bool) -> Iterator[str]:
    """An MCP agent gets noisy, and the 14:20 release leaks `sign_url` until it is rolled back."""
    windows, base = Windows(on_the_clock=True), "/api/v1/integration"

    def api(call: Call, request_id: str) -> Reply:
        quota = windows.hit(
            call.account.token, 300 if call.account.tier == "mcp" else 60, call.time
        )
        headers = quota.headers() | {"X-Request-Id": request_id}
        if quota.exceeded:
            details = {"retry_after_seconds": quota.retry_after}
            error = {
                "code": "rate_limited",
                "message": "Слишком много запросов",
                "details": details,
            }
            return Reply(429, {"error": error}, headers | {"Retry-After": str(quota.retry_after)})
        released = story and at(14 + 1 / 3) <= call.time < at(16)
        if rng.random() < (0.05 if released else 0.004):
            return Reply(
                500, {"error": {"code": "internal", "message": "Внутренняя ошибка"}}, headers
            )
        data: dict[str, object] = {"id": rng.randrange(9000), "status": "готово"}
        if "/accounts" in call.path:
            data["number_masked"] = "40702***********4321"
        if "/payments/" in call.path and released:
            data["sign_url"] = f"https://bank.example/sign/{rng.getrandbits(64):016x}"
        return Reply(200, {"data": data}, headers, 0.06 if released else 0)

    def integration(name: str, count: int) -> Client:
        account = _account(rng, name, "bcs", "integration")
        calls = [
            Call(
                time,
                account,
                "POST",
                f"{base}/statements",
                {"external_id": f"st-{n}", "bank_account_id": 7},
            )
            if rng.random() < 0.08
            else Call(
                time, account, "GET", rng.choice([f"{base}/accounts", f"{base}/payments/{n}"])
            )
            for n, time in enumerate(office_hours(rng, count), 100)
        ]
        # Most integrations also run a batch now and then, some of them close to the limit.
        for start in office_hours(rng, 7):
            size = round(rng.uniform(0.4, 1) * min(count**0.5 * 1.05, 46))
            calls += _burst(account, start, [f"{base}/statements/{n}" for n in range(size)])
        calls.sort(key=lambda call: call.time)
        return one_by_one(calls, rng)

    def agent(name: str, sessions: dict[float, int]) -> Client:
        account = _account(rng, name, "bcs", "mcp")
        for start, count in sessions.items():
            time = at(start)
            for n in range(count):
                call = Call(
                    time,
                    account,
                    "GET",
                    f"/api/v1/mcp/{rng.choice(['tools', 'search'])}?cursor={n}",
                )
                _, answered = yield from patient(call, rng)
                time = answered + rng.uniform(0.02, 0.16 if count > 500 else 1.5)

    integrations = {"erp": 2300, "treasury": 1500, "accounting": 1100, "payroll": 600}
    integrations |= {"crm": 380, "bi-export": 220, "audit-office": 70}
    clients = [integration(name, count) for name, count in integrations.items()]
    clients.append(agent("support-assistant", {8.5: 120, 10.2: 90, 13.1: 160, 15.7: 110}))
    clients.append(agent("research-agent", {9.3: 140, 11.05: 2400 if story else 200, 18.2: 180}))
    month_end = [f"{base}/statements/{n}" for n in range(420 if story else 50)]
    clients.append(
        one_by_one(
            _burst(_account(rng, "nightly-sync", "bcs", "integration"), at(3), month_end), rng
        )
    )
    return run(api, clients, rng)


def ngensia(rng: random.Random, story: bool) -> Iterator[str]:
    """From 13:00 to 14:00 the journal is down, and one client repeats the commands that warned."""
    windows, warning = Windows(on_the_clock=True), "X-NGENSIA-Operation-Warning"

    def api(call: Call, request_id: str) -> Reply:
        quota = windows.hit(call.account.token, 120, call.time)
        headers, correlation = quota.headers(reset=False), f"c-{request_id[:8]}"
        if quota.exceeded:
            error = {
                "code": "RATE_LIMITED",
                "message": "Too many requests",
                "correlationId": correlation,
            }
            return Reply(429, {"error": error | {"details": {"retryAfterSeconds": 60}}}, headers)
        if call.method == "PATCH" and rng.random() < 0.06:
            error = {
                "code": "STALE_REVISION",
                "message": "Stale revision",
                "correlationId": correlation,
            }
            return Reply(409, {"error": error}, headers)
        body: dict[str, object] = {"id": rng.randrange(10**5), "revision": rng.randrange(1, 9)}
        if story and call.method != "GET" and at(13) <= call.time < at(14):
            headers[warning] = (
                "audit journal unavailable" if rng.random() < 0.8 else "audit entry delayed"
            )
            body["correlationId"] = correlation
        return Reply(201 if call.method == "POST" else 200, body, headers)

    def worker(name: str, count: int, *, repeats: bool = False) -> Client:
        account, free = _account(rng, name, "ngs"), 0.0
        for n, time in enumerate(office_hours(rng, count), 1):
            call = Call(max(time, free + 0.1), account, "GET", f"/api/v1/objects/{n}")
            if (kind := rng.random()) < 0.22:
                call.method, call.path = (
                    "POST",
                    rng.choice(["/api/v1/objects", f"{call.path}/comments"]),
                )
                call.body, call.headers = (
                    {"title": f"Заявка {n}"},
                    {"Idempotency-Key": f"{name}-{n:06}"},
                )
            elif kind < 0.35:
                call.method, call.body = "PATCH", {"revision": n % 7, "state": "done"}
            reply, free = yield from patient(call, rng)
            if repeats and warning in reply.headers:
                headers = {name: f"{key}-again" for name, key in call.headers.items()}
                reply = yield Call(free + 2, account, call.method, call.path, call.body, headers)
                free += 2 + reply.seconds

    workers = {
        "service-desk": 3000,
        "portal": 2000,
        "monitoring": 1100,
        "hr-sync": 500,
        "chat-bot": 300,
    }
    clients = [worker(name, count) for name, count in workers.items()]
    clients.append(worker("mail-importer", 700, repeats=True))
    assets = [f"/api/v1/objects/{n}" for n in range(20_000, 20_560 if story else 20_100)]
    clients.append(one_by_one(_burst(_account(rng, "asset-scanner", "ngs"), at(5), assets), rng))
    return run(api, clients, rng)


DAYS: dict[str, Callable[[random.Random, bool], Iterator[str]]] = {
    "bcs": bcs,
    "finance-os": finance_os,
    "ngensia": ngensia,
}


def day(preset: str, *, story: bool = True, seed: int = SEED) -> str:
    return "".join(DAYS[preset](random.Random(seed), story))


if __name__ == "__main__":
    for name in DAYS:
        content = gzip.compress(day(name).encode(), mtime=0)
        (Path(sys.argv[1]) / f"{name}.jsonl.gz").write_bytes(content)
