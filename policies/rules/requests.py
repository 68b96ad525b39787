"""Conventions that a client's requests must follow."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from gateaudit.ingest.capture.plan import Probe
from gateaudit.ingest.sql import all_of, any_of, case, extract, literal
from gateaudit.ingest.yaml_document import Settings
from gateaudit.policies.match import Many, Match
from gateaudit.policies.rules.base import SUCCESS, Check, ClientRule, Fault, when
from gateaudit.policies.rules.headers import HeaderName
from gateaudit.policies.rules.leaks import Regex
from gateaudit.policies.units import MINUTE, Duration
from gateaudit.policies.view import View

if TYPE_CHECKING:
    from gateaudit.policies.model import Policy


class Convention(Settings):
    header: HeaderName
    match: Match | None = None
    required: bool = False
    forbidden: bool = False
    pattern: Regex | None = None
    expected: str = "as documented"
    """What the pattern stands for, in words."""

    @property
    def probe(self) -> Probe | None:
        if self.pattern is None:
            return None
        return Probe("request_header", "test", (self.header.lower(),), self.pattern)

    def faults(self, view: View) -> Iterator[Fault]:
        applies, sent = when(self.match, view), view.sent("request", self.header)
        if self.required:
            yield f"{applies} AND NOT {sent}", literal(f"no {self.header}")
        if self.forbidden:
            yield f"{applies} AND {sent}", literal(f"{self.header} does not belong here")
        if self.probe:
            wrong = f"{applies} AND {sent} AND NOT {view.snapshot.probe(self.probe)}"
            yield wrong, literal(f"{self.header} is not {self.expected}")


class Session(Settings):
    """The server issues `header` on a request that `opens`, and later ones must send it back."""

    header: HeaderName
    match: Match
    opens: Match

    @property
    def probes(self) -> tuple[Probe, Probe]:
        names = (self.header.lower(),)
        return Probe("request_header", "hash", names), Probe("response_header", "hash", names)

    def not_echoed(self, view: View) -> str:
        sent, issued = map(view.snapshot.probe, self.probes)
        return f"""
            WITH own AS (
                SELECT id, client, time_us, end_us, {sent} AS sent, {self.opens.sql(view)} AS opens,
                    {case([(f"{SUCCESS} AND {sent} IS NULL", issued)])} AS issued, status,
                    {view.logged("request", self.header)} AS logged
                FROM {view.name} WHERE {self.match.sql(view)} AND client IS NOT NULL
            ), timed AS (
                SELECT *, min(end_us) FILTER (issued IS NOT NULL)
                    OVER (PARTITION BY client) AS opened_us,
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

    def probes(self, policy: "Policy") -> Iterable[Probe]:
        own = [each.probe for each in self.conventions if each.probe]
        return [*own, *(self.session.probes if self.session else ())]

    def check(self, view: View) -> Check:
        faults = [fault for each in self.conventions for fault in each.faults(view)]
        faults = [(view.shared(f"({condition})"), text) for condition, text in faults]
        checked = [f"{condition} IS NOT NULL" for condition, _ in faults]
        applies = [when(each.match, view) for each in self.conventions]
        if session := self.session:
            applies.append(session.match.sql(view))
            logs = [view.logged(side, session.header) for side in ("request", "response")]
            logs += ["client IS NOT NULL", *map(view.snapshot.captured, session.probes)]
            checked.append(f"NOT {applies[-1]} OR {all_of(logs)}")
            if session.probes[1].column in view.snapshot.columns:
                table = view.snapshot.materialize(session.not_echoed(view))
                faults.append(
                    (f"id IN (FROM {table})", literal(f"{session.header} is not the one issued"))
                )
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
        size = f"try_cast({extract('query', f'(?:^|&){self.parameter}=([0-9]+)')} AS INTEGER)"
        applies = f"coalesce(method = 'GET' AND {size} IS NOT NULL, false)"
        runs = view.snapshot.materialize(
            f"""
            WITH calls AS (
                SELECT id, client, path, time_us, hash(query, url_hash) AS page,
                    {size} AS page_size,
                    coalesce(time_us - lag(time_us) OVER run > {self.gap}, true)::INT AS starts
                FROM {view.name} WHERE {applies} AND client IS NOT NULL AND {size} <= {self.tiny}
                    AND coalesce(status < 400, true)
                WINDOW run AS (PARTITION BY client, path ORDER BY time_us, id)
            ), numbered AS (
                SELECT *, hash(client, path, sum(starts) OVER (
                    PARTITION BY client, path ORDER BY time_us, id)) AS run
                FROM calls
            )
            SELECT id, page_size, wasted FROM numbered JOIN (
                SELECT run, 1 - ceil(sum(page_size) / {self.largest}) / count(*) AS wasted
                FROM numbered GROUP BY run HAVING count(DISTINCT page) >= {self.calls}
            ) USING (run)
            """
        )
        text = (
            f"'{self.parameter}=' || page_size || ' where {self.largest} is allowed, on ' || route"
        )
        whole_url = view.snapshot.comes_from(lambda source: source.logs_query)
        return Check(
            case([(whole_url, applies)], "NULL::BOOLEAN"),
            "client IS NOT NULL",
            [("true", text)],
            runs,
            amount="wasted",
        )
