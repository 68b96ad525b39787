"""Conventions that a client's requests must follow."""

from collections.abc import Iterable, Iterator
from typing import Annotated, Self

from pydantic import Field, model_validator

from gateaudit.audit.rules.base import Check, ClientRule, Fault
from gateaudit.audit.rules.conditions import all_captured, is_success
from gateaudit.core.sql import TRUE, all_of, any_of, column, concat, when
from gateaudit.core.units import MINUTE, Duration
from gateaudit.core.yaml_document import Many, Section
from gateaudit.policies.match import HeaderName, Match
from gateaudit.policies.matching import matching
from gateaudit.policies.model import Policy
from gateaudit.policies.patterns import Regex
from gateaudit.policies.view import View
from gateaudit.store.plan import Probe
from gateaudit.store.rollups import picked_out


class Convention(Section):
    header: HeaderName
    match: Match | None = None
    required: bool = False
    forbidden: bool = False
    pattern: Regex | None = None
    expected: str = "as documented"
    """What the pattern stands for, in words."""

    @model_validator(mode="after")
    def _asks_something(self) -> Self:
        if not (self.required or self.forbidden or self.pattern):
            raise ValueError("a convention needs `required`, `forbidden` or a `pattern`")
        return self

    @property
    def probe(self) -> Probe | None:
        if self.pattern is None:
            return None
        return Probe("request_header", "test", (self.header,), self.pattern)

    def faults(self, view: View) -> Iterator[Fault]:
        applies, sent = matching(view, self.match), view.sent("request", self.header)
        if self.required:
            yield applies & ~sent, f"no {self.header}"
        if self.forbidden:
            yield applies & sent, f"{self.header} does not belong here"
        if self.probe:
            fits = view.snapshot.probe(self.probe)
            yield applies & sent & ~fits, f"{self.header} is not {self.expected}"


class Session(Section):
    """The server issues `header` on a request that `opens`, and later ones must send it back."""

    header: HeaderName
    match: Match
    opens: Match

    @property
    def probes(self) -> tuple[Probe, Probe]:
        names = (self.header,)
        return Probe("request_header", "hash", names), Probe("response_header", "hash", names)

    def not_echoed(self, view: View) -> str:
        sent, issued = map(view.snapshot.probe, self.probes)
        return f"""
            WITH own AS (
                SELECT id, client, time_us, end_us, status,
                    {sent} AS sent,
                    {matching(view, self.opens)} AS opens,
                    {when(is_success(view) & sent.is_null(), issued).cast("VARCHAR")} AS issued,
                    {view.logged("request", self.header)} AS logged
                FROM {view}
                WHERE {matching(view, self.match)} AND client IS NOT NULL
            ), timed AS (
                SELECT *,
                    min(end_us) FILTER (issued IS NOT NULL) OVER (PARTITION BY client) AS opened_us,
                    min(time_us) OVER (PARTITION BY client, sent) AS first_sent_us,
                    count(issued) OVER (PARTITION BY client, coalesce(sent, issued)) > 0 AS is_known
                FROM own
            )
            -- A session that was in use before the first one issued is older than the log.
            SELECT id FROM timed WHERE logged AND issued IS NULL AND CASE WHEN sent IS NULL
                THEN time_us >= opened_us AND NOT coalesce(opens, status NOT BETWEEN 200 AND 400)
                ELSE first_sent_us >= opened_us AND NOT is_known END
        """


class HeaderRequest(ClientRule):
    summary = "A request breaks a header convention"
    fix = "Send the header as the API documents it."
    needs = "the request headers, ingested with this policy"
    waits_for = ("conventions", "session")

    conventions: Many[Convention] = ()
    session: Session | None = None

    def probes(self, policy: Policy) -> Iterable[Probe]:
        own = [each.probe for each in self.conventions if each.probe]
        return [*own, *(self.session.probes if self.session else ())]

    def check(self, view: View) -> Check:
        faults = [fault for each in self.conventions for fault in each.faults(view)]
        faults = [(condition.shared(), text) for condition, text in faults]
        checked = [condition.is_not_null() for condition, _ in faults]
        applies = [matching(view, each.match) for each in self.conventions]
        if session := self.session:
            applies.append(in_session := matching(view, session.match))
            logs = [view.logged(side, session.header) for side in ("request", "response")]
            logs += [view["client"].is_not_null(), all_captured(view, session.probes)]
            checked.append(~in_session | all_of(logs))
            if not view.snapshot.probe(session.probes[1]).is_absent:
                wrong = view.database.table_of("wrong_sessions", session.not_echoed(view))
                faults.append((wrong.holds(view["id"]), f"{session.header} is not the one issued"))
        return Check(any_of(applies), all_of(checked), faults)


class PagingSmall(ClientRule):
    summary = "A run of list calls asks for tiny pages"
    fix = "Ask for the largest page: every call costs the same quota."
    needs = "URLs with their query, and the caller"
    amount_is = "requests of quota wasted"

    parameter: Annotated[str, Field(pattern=r"^[\w-]+$")] = "per_page"
    tiny: Annotated[int, Field(ge=1)] = 10
    largest: Annotated[int, Field(ge=1)] = 100
    calls: Annotated[int, Field(ge=2)] = 10
    """How many different pages make a run."""
    gap: Duration = MINUTE

    def check(self, view: View) -> Check:
        size = view["query"].extract(f"(?:^|&){self.parameter}=([0-9]+)").try_cast("INTEGER")
        applies = (view["method"].eq("GET") & size.is_not_null()).is_true()
        has_client = view["client"].is_not_null()
        is_tiny = applies & (size <= self.tiny) & has_client & (view["status"] < 400).is_not_false()
        outputs = f"client, path, time_us, hash(query, url_hash) AS page, {size} AS page_size"
        calls = picked_out(view.snapshot, outputs, view, is_tiny)
        runs = view.database.table_of(
            "runs_of_pages",
            f"""
            WITH calls AS (
                SELECT *,
                    coalesce(time_us - lag(time_us) OVER run > {self.gap}, true)::INT AS starts
                FROM {calls}
                WINDOW run AS (PARTITION BY client, path ORDER BY time_us, id)
            ), numbered AS (
                SELECT *, hash(client, path, sum(starts) OVER so_far) AS run
                FROM calls
                WINDOW so_far AS (PARTITION BY client, path ORDER BY time_us, id)
            ), long_runs AS (
                SELECT run, 1 - ceil(sum(page_size) / {self.largest}) / count(*) AS wasted
                FROM numbered
                GROUP BY run HAVING count(DISTINCT page) >= {self.calls}
            )
            SELECT id, page_size, wasted FROM numbered JOIN long_runs USING (run)
            """,
        )
        asked = concat(f"{self.parameter}=", column("page_size"))
        text = concat(asked, f" where {self.largest} is allowed, on ", view["route"])
        whole_url = view.snapshot.comes_from(lambda source: source.logs_query)
        return Check(
            when(whole_url, applies), has_client, [(TRUE, text)], runs, amount=column("wasted")
        )
