"""One what-if question with all its answers, as the CLI and the dashboard both show them."""

from dataclasses import dataclass, replace
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc

from gateaudit.policies.model import Behaviour, Policy
from gateaudit.policies.selection import idle_settings
from gateaudit.policies.view import View
from gateaudit.replay.whatif.calibration import explanations
from gateaudit.replay.whatif.explain import Explanation, explain, find_request
from gateaudit.replay.whatif.forecast import Forecast, forecast
from gateaudit.replay.whatif.plan import Budget, Plan, compare
from gateaudit.replay.whatif.simulate import Simulation, remembered_simulation, simulate
from gateaudit.store.snapshot import Snapshot


@dataclass(frozen=True)
class Study:
    simulation: Simulation
    calibrated: Simulation
    """The replay of the policy that is meant to be in force, to compare the log with."""
    plan: Plan | None
    forecast: Forecast | None
    explanation: Explanation | None
    breaches: list[str]
    is_a_gate: bool = False

    @property
    def problems(self) -> list[str]:
        """A budget proves nothing of a limit that could not be read from a gateway's config."""
        places = [*self.simulation.policy.left_out, *self.calibrated.policy.left_out]
        unread = [f"the limit at {each} is not replayed" for each in dict.fromkeys(places)]
        return self.simulation.problems + unread * self.is_a_gate

    def with_forecast(self, reaction: Forecast) -> "Study":
        return replace(self, forecast=reaction)

    @cached_property
    def hints(self) -> list[str]:
        return explanations(self.calibrated)

    @cached_property
    def notes(self) -> list[str]:
        view = View(self.simulation.snapshot.everyone, self.simulation.policy)
        return idle_settings(view, limits_only=True)

    @cached_property
    def clients(self) -> pa.Table:
        """The most refused first."""
        table = self.simulation.clients
        for name in ("forecast_limited", "behaviour", "learned"):
            values = (
                self.forecast.clients[name] if self.forecast else pa.nulls(len(table), pa.int64())
            )
            table = table.append_column(name, values)
        order = [("limited", "descending"), ("requests", "descending"), ("caller", "ascending")]
        return table.filter(pc.greater(table["requests"], 0)).sort_by(
            [*order, ("client_ip", "ascending")]
        )


def study(
    snapshot: Snapshot,
    policy: Policy,
    against: Policy | None = None,
    *,
    budget: Budget | None = None,
    reacting: bool = False,
    behaviour: Behaviour | None = None,
    seed: int = 0,
    request: str | None = None,
) -> Study:
    """`request` is a `FILE:LINE` or a request id whose decision is to be explained."""
    before = remembered_simulation(snapshot, against) if against else None
    unchanged = (
        before
        and before.policy.model_dump_json() == policy.model_dump_json()
        and policy.active_limits
    )
    simulation = (
        before
        if before and unchanged and before.policy.name == policy.name
        else simulate(snapshot, policy)
    )
    plan = compare(as_enforced(before, policy), simulation) if before else None
    return Study(
        simulation,
        before or simulation,
        plan,
        forecast(simulation, behaviour, seed) if reacting else None,
        explain(snapshot, policy, find_request(snapshot, request)) if request else None,
        (budget or Budget()).breaches(simulation, plan),
        budget not in (None, Budget()),
    )


def as_enforced(before: Simulation, policy: Policy) -> Simulation:
    """A dry run refused nobody, so all its refusals are new once it is enforced."""
    still_dry = {each.name for each in policy.active_limits if each.dry_run}
    limits = [each for each in before.policy.limits if not each.dry_run or each.name in still_dry]
    if len(limits) == len(before.policy.limits):
        return before
    return remembered_simulation(before.snapshot, before.policy.with_limits(*limits))
