"""A replay, with its plan, forecast or explanation, as a document for people."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from gateaudit.core.sql import Row
from gateaudit.replay.whatif.explain import Explanation
from gateaudit.replay.whatif.plan import Plan
from gateaudit.replay.whatif.simulate import Agreement
from gateaudit.replay.whatif.study import Study
from gateaudit.reports.document import (
    Block,
    Heading,
    Item,
    Percent,
    Table,
    cell,
    counted,
    first_to_fit,
)
from gateaudit.reports.store import extent_line, problem_blocks

SHOWN_ROWS = 10


class _Depth(NamedTuple):
    rows: int
    """Of each table of callers or routes."""
    limits: int | None = None
    """The most rows of limits, and of changes to them."""
    forecast_details: bool = True
    """Its callers, and its assumptions in full."""


_ALL = _Depth(SHOWN_ROWS)
_BRIEF = [_Depth(5), _Depth(3, 12), _Depth(5, 12, False), _Depth(3, 6, False), _Depth(1, 3, False)]


def client_name(row: Row) -> str:
    return str(row["caller"] or f"{row['client_ip'] or 'no address'} (no caller)")


def agreement_line(agreement: Agreement) -> str:
    return (
        f"{Percent(agreement.share or 0)} of decisions agree with the log: the replay misses "
        f"{agreement.missed:,} of {counted(agreement.observed, 'logged refusal')} "
        f"and adds {agreement.extra:,} of its own"
    )


def simulation_document(study: Study, *, verbose: bool = False) -> list[Block]:
    if study.explanation:
        return [*explanation_blocks(study.explanation), *problem_blocks(study.problems)]
    return first_to_fit(_blocks(study, each) for each in ([_ALL] if verbose else _BRIEF))


def _blocks(study: Study, depth: _Depth) -> Iterator[Block]:
    simulation = study.simulation
    yield f"Replay of {extent_line(simulation.snapshot)}, under {simulation.policy.name}"
    yield from problem_blocks(study.breaches, "Over budget")
    yield from problem_blocks(study.problems)
    # Whether the figures can be trusted comes before them.
    if study.calibrated.agreement.observed or study.hints:
        own = study.calibrated is simulation
        yield Heading("Calibration" if own else "Calibration of the policy before the change")
        yield agreement_line(study.calibrated.agreement)
        yield from (Item("-", each) for each in study.hints)
    yield Heading(
        f"{simulation.limited:,} refused ({Percent(simulation.limited_share)}), "
        f"affecting {counted(simulation.limited_clients, 'caller')}"
    )
    if simulation.delayed:
        delays = simulation.delays()
        yield (
            f"{simulation.delayed:,} delayed: median {delays['median_ms']:,.0f} ms, "
            f"longest {delays['max_ms']:,.0f} ms"
        )
    if simulation.unchecked:
        yield (
            f"{simulation.unchecked:,} not replayed, as their caller, "
            "address or duration is unknown"
        )
    if study.plan:
        yield from _plan_blocks(study.plan, depth)
    if depth is _ALL or not (study.plan and study.forecast):
        yield from _breakdowns(study, depth)
    yield from _forecast_blocks(study, depth)


def left_out(count: int, most: int | None) -> Iterator[Block]:
    if most is not None and count > most:
        yield Item("…", f"and {count - most:,} more; --verbose lists them")


def _breakdowns(study: Study, depth: _Depth) -> Iterator[Block]:
    simulation, most, verbose = study.simulation, depth.rows, depth is _ALL
    every = simulation.by_limit()
    limits = [each for each in every if each["requests"] or verbose] or every
    if depth.limits and limits[depth.limits :]:
        limits = sorted(limits, key=lambda each: -each["limited"])
    yield Heading("By limit")
    yield Table.of(
        limits[: depth.limits],
        limit="limit",
        settings="settings",
        requests="requests",
        limited="refused",
    )
    yield from left_out(len(limits), depth.limits)
    # A plan and a forecast list the callers that matter themselves.
    is_told = not verbose and (study.plan or study.forecast)
    if not simulation.limited + simulation.delayed or is_told:
        return
    counts = {"limited": "refused"} | ({"delayed": "delayed"} if simulation.delayed else {})
    affected = [row for row in study.clients[:most].to_pylist() if row["limited"] + row["delayed"]]
    yield Heading("By caller")
    yield Table.of(
        [row | {"name": client_name(row)} for row in affected],
        name="caller",
        requests="requests",
        **counts,
        observed_limited="refused in the log",
    )
    yield Heading("By route")
    yield Table.of(simulation.by_route(most), route="route", requests="requests", **counts)
    if verbose:
        yield Heading("By time")
        yield Table.of(simulation.by_time(12), time="from (UTC)", **counts)


def _forecast_blocks(study: Study, depth: _Depth) -> Iterator[Block]:
    if (forecast := study.forecast) is None:
        return
    yield Heading("Forecast, with clients reacting")
    cases = {"forecast": forecast.expected}
    cases |= {f"if each newcomer {name}": each for name, each in forecast.alternatives.items()}
    rows: list[list[Any]] = [["plain replay", study.simulation.limited, *[None] * 5]]
    rows += [
        [
            name,
            r.limited,
            r.failed,
            r.unfinished,
            r.median_wait_s,
            r.p95_wait_s,
            Percent(r.extra_load),
        ]
        for name, r in cases.items()
    ]
    yield Table(
        ("", "refused", "failed", "left waiting", "median wait (s)", "p95 wait (s)", "extra load"),
        rows,
    )
    if not depth.forecast_details:
        assumptions = counted(len(forecast.assumptions), "assumption")
        yield f"It rests on {assumptions}. --verbose lists them, and what each caller does."
        return
    worst = study.clients.sort_by([("forecast_limited", "descending")])[: depth.rows].to_pylist()
    yield ""
    yield Table(
        ("caller", "behaviour", "plain replay", "forecast"),
        [
            (
                client_name(r),
                r["behaviour"] + ("" if r["learned"] else " (assumed)"),
                r["limited"],
                r["forecast_limited"],
            )
            for r in worst
            if r["limited"] + r["forecast_limited"]
        ],
    )
    yield from problem_blocks(forecast.assumptions, "Assumptions")


def _plan_blocks(plan: Plan, depth: _Depth) -> Iterator[Block]:
    yield Heading(f"Plan against {plan.against}")
    for change in plan.changes[: depth.limits]:
        sign = "~" if change.before and change.after else "+" if change.after else "-"
        yield Item(
            sign, f"{change.limit}: {' → '.join(filter(None, (change.before, change.after)))}"
        )
    yield from left_out(len(plan.changes), depth.limits)
    yield (
        f"Plan: {plan.newly_refused:,} newly refused, {plan.newly_admitted:,} newly admitted, "
        f"{counted(plan.newly_limited_callers, 'caller')} refused for the first time "
        f"({plan.limited_before:,} → {plan.limited_after:,} refusals)"
    )
    listed = plan.most_affected[: depth.rows]
    first_time = [] if all(each in listed for each in plan.first_time) else plan.first_time
    for heading, rows in (("Most affected", listed), ("Refused for the first time", first_time)):
        if rows:
            yield Heading(heading)
            named = [row | {"name": client_name(row)} for row in rows[: depth.rows]]
            yield Table.of(
                named,
                name="caller",
                requests="requests",
                before="refused before",
                after="refused after",
            )


def _request_line(request: Row) -> str:
    time = f"{cell(request['time'])}.{request['time'].microsecond // 1000:03}"
    target = " ".join(filter(None, (request["method"], request["path"])))
    return (
        f"{time} {target} ({request['file']}:{request['line']}, logged {cell(request['status'])})"
    )


def explanation_blocks(explanation: Explanation) -> Iterator[Block]:
    yield f"{_request_line(explanation.request)} by {client_name(explanation.request)}"
    if explanation.limited:
        yield (
            f"Refused by '{explanation.limit}'. A retry would be admitted after "
            f"{explanation.wait_s:.3f} s."
        )
    elif explanation.wait_s:
        yield f"Admitted after a delay of {explanation.wait_s:.3f} s."
    else:
        yield "Admitted." if explanation.limits else "Admitted: no limit applies."
    for name in explanation.unchecked:
        yield f"'{name}' may apply, but the log lacks its key."
    for state in explanation.limits:
        yield Heading(f"{state.limit}: {state.settings}")
        full = "full: " if state.refuses else ""
        yield (
            f"{full}{state.used:,} of {state.capacity:,} used before this request; "
            f"resets in {state.reset_s:.3f} s"
        )
        if state.earlier:
            yield Item(
                "Used by:",
                f"the latest {len(state.earlier)}",
                list(map(_request_line, state.earlier)),
            )
