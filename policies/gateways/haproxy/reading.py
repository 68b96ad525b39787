"""HAProxy's rules as limits: a table has the period, `track-sc` the key and `deny` the number."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from gateaudit.core.nginx_config import Read
from gateaudit.core.units import DAY, Rate, format_duration, parse_duration
from gateaudit.policies.gateways.building import equals, is_sent
from gateaudit.policies.gateways.conditions import (
    ALWAYS,
    NEVER,
    Condition,
    both,
    either,
    first_match,
    given,
    implies,
    negated,
    spared,
    tests_in,
)
from gateaudit.policies.gateways.haproxy.acls import READS_A_TABLE, Acls, Excess, subject_of
from gateaudit.policies.gateways.haproxy.sections import Line, Section, read_sections
from gateaudit.policies.gateways.imported import (
    Edit,
    Imported,
    ImportedLimit,
    UnenforceableError,
    key_of,
    tie,
)
from gateaudit.policies.gateways.values import (
    HOST,
    IP,
    PATH,
    URL,
    InexpressibleError,
    Subject,
)
from gateaudit.policies.limits import Limit

_PHASES = ("tcp-request connection", "tcp-request session", "tcp-request content", "http-request")
_UNANSWERED = 444
"""What the log format makes of the -1 of a request that HAProxy closed without an answer."""
_REFUSALS = {"deny": 403, "tarpit": 500, "return": 200, "auth": 401}
_REFUSALS |= dict.fromkeys(("reject", "silent-drop"), _UNANSWERED)
_ENDINGS = (*_REFUSALS, "redirect", "use-service")
_COMPOSITES = {"base": (HOST, PATH), "base32": (HOST, PATH), "url32": (HOST, URL)}
_FRONTEND = Subject("field", "frontend")


@dataclass(frozen=True)
class _Track:
    line: Line
    counter: str
    table: str
    key: str
    when: Condition
    follows_a_refusal: bool

    @property
    def precedes_parsing(self) -> bool:
        return self.line.words[1] in ("connection", "session")


@dataclass
class _Refusal:
    excess: Excess
    track: _Track
    status: int
    places: list[tuple[Line, Condition]] = field(default_factory=list)


def import_haproxy(paths: Sequence[Path], read: Read) -> Imported:
    imported = Imported("haproxy", list(paths))
    sections = read_sections(paths, read)
    rules = _Rules(sections, read, imported)
    fronts = [each for each in sections if each.kind in ("frontend", "listen")]
    limited = [each for each in fronts if rules.has_limits(each)]
    for front in limited:
        # HAProxy's log puts a tilde after the name of a frontend that speaks TLS.
        others = [each for each in fronts if each is not front]
        elsewhere = equals(_FRONTEND, [f"{e.name}{mark}" for e in others for mark in ("", "~")])
        rules.follow(front, (negated if limited[1:] else spared)(elsewhere))
    for backend in (each for each in sections if each.kind == "backend" and not fronts):
        rules.run(backend, ALWAYS, [])
    _add_limits(rules, sections, imported)
    captures = {tuple(map(tuple, _captures(each))) for each in limited or fronts}
    if len(captures) == 1 and any(names := captures.pop()):
        named = zip(("request_captures", "response_captures"), names, strict=True)
        imported.logs["format"] = {"format": "haproxy"} | {key: list(e) for key, e in named if e}
    for line in (each for section in sections for each in section.lines):
        if line.words[0] in ("log-format", ".if") or line.words[-1].startswith("lua."):
            what = "Lua" if line.words[-1].startswith("lua.") else f"`{line.words[0]}`"
            imported.note(line, f"{what} is not read")
    return imported


class _Rules:
    """Follows a request through a frontend and then a backend."""

    def __init__(self, sections: list[Section], read: Read, imported: Imported) -> None:
        self._read, self._imported = read, imported
        self._backends = {e.name: e for e in sections if e.kind in ("backend", "listen")}
        self.tracks: list[_Track] = []
        self.refusals: dict[object, _Refusal] = {}
        self.denials: dict[int, Condition] = {}
        """For each status, the requests that rules without a rate answer with it."""

    def has_limits(self, front: Section) -> bool:
        names = [e.words[1] for e in front.lines if e.words[1:] and e.words[0].endswith("_backend")]
        sections = [front, *(self._backends[each] for each in names if each in self._backends)]
        return any(READS_A_TABLE.search(" ".join(e.words)) for own in sections for e in own.lines)

    def follow(self, front: Section, scope: Condition) -> None:
        tracks: list[_Track] = []
        entries: list[tuple[Condition, Section | None]] = []
        scope, acls = self.run(front, scope, tracks), Acls(front, self._read)
        for line in (
            e
            for e in (*front.starting("use_backend"), *front.starting("default_backend"))
            if e.words[1:]
        ):
            backend = self._backends.get(line.words[1])
            try:
                terms = acls.terms(line)
                if "%[" in line.words[1]:
                    raise InexpressibleError("a name that is worked out for each request")
                rest = both(scope, negated(either(*(each for each, _ in entries))))
                if any(terms):
                    self._refuse(line, terms, _answer_of(backend), rest, tracks, front)
                entries.append((terms.get(None, NEVER), backend))
            except InexpressibleError as reason:
                self._skip(line, acls, reason)
        for backend, when in first_match(entries).items():
            if backend and any(
                READS_A_TABLE.search(" ".join(e.words)) or "track-sc" in " ".join(e.words)
                for e in backend.lines
            ):
                self.run(backend, both(scope, when), list(tracks))

    def run(self, section: Section, scope: Condition, tracks: list[_Track]) -> Condition:
        """Returns the requests that get past its rules, unless a rate is exceeded."""
        acls, refused = Acls(section, self._read), False
        for phase in _PHASES:
            left = scope
            for line in section.starting(*phase.split()):
                action = "".join(line.words[len(phase.split()) :][:1])
                try:
                    if action.startswith("track-sc"):
                        has_refused = refused or bool(tracks and self.refusals)
                        self._track(
                            line,
                            action,
                            both(left, acls.condition(line)),
                            tracks,
                            section,
                            has_refused,
                        )
                    elif action in ("allow", "accept"):
                        left = both(left, _without(acls.condition(line)))
                    elif action in _ENDINGS:
                        terms = acls.terms(line)
                        if any(terms):
                            self._refuse(line, terms, _status(line, action), left, tracks, section)
                        status, denied = _status(line, action), both(left, terms.get(None, NEVER))
                        self.denials[status] = either(self.denials.get(status, NEVER), denied)
                        rest, refused = _without(terms.get(None, NEVER)), refused or any(terms)
                        scope, left = both(scope, rest), both(left, rest)
                    elif action.startswith("sc-") and acls.reads_a_table(line):
                        self._imported.leave_out(
                            line, f"`{action.partition('(')[0]}`, which marks a client"
                        )
                except InexpressibleError as reason:
                    self._skip(line, acls, reason)
        return scope

    def _skip(self, line: Line, acls: Acls, reason: InexpressibleError) -> None:
        if acls.reads_a_table(line) or "track-sc" in " ".join(line.words):
            self._imported.leave_out(line, f"a rule with {reason}")
        else:
            self._imported.note(line, f"a rule with {reason} is taken never to apply")

    def _track(
        self,
        line: Line,
        action: str,
        when: Condition,
        tracks: list[_Track],
        section: Section,
        late: bool,
    ) -> None:
        """A counter stays with the first rule that finds its key."""
        counter, key = action.removeprefix("track-sc"), line.after(action) or ""
        taken = either(*(each.when for each in tracks if each.counter == counter))
        when = both(when, negated(taken), *map(is_sent, _key(key)[0]))
        tracks.append(_Track(line, counter, line.after("table") or section.name, key, when, late))
        self.tracks.append(tracks[-1])

    def _refuse(
        self,
        line: Line,
        terms: dict[Excess | None, Condition],
        status: int,
        scope: Condition,
        tracks: list[_Track],
        section: Section,
    ) -> None:
        if not status and line.words[0] == "http-request":
            self._imported.note(line, "its refusals have no status, so the log cannot confirm them")
            status = _REFUSALS["deny"]
        if not 400 <= status < 600:
            raise InexpressibleError(
                "a refusal that a log does not show as a request with an error"
            )
        for excess, when in terms.items():
            if excess is None:
                continue
            table = excess.table or ("" if excess.counter else section.name)
            fitting = [
                each
                for each in (tracks if excess.counter else self.tracks)
                if excess.counter in (None, each.counter)
                and excess.key in (None, each.key)
                and table in ("", each.table)
            ]
            if not fitting:
                raise InexpressibleError("a rate that no earlier `track-sc` here counts")
            for track in fitting:
                name = (track.table, track.key, excess.line, excess.position, status)
                own = self.refusals.setdefault(name, _Refusal(excess, track, status))
                own.places.append((line, both(scope, when, track.when)))


def _without(condition: Condition) -> Condition:
    is_plain = all(not each.subject.name and each.subject != HOST for each in tests_in(condition))
    return negated(condition) if is_plain else spared(condition)


def _status(line: Line, action: str) -> int:
    stated = line.after("deny_status") or line.after("status") or ""
    is_http = line.words[0] == "http-request"
    return int(stated) if stated.isdecimal() else _REFUSALS.get(action, 0) * is_http


def _answer_of(backend: Section | None) -> int:
    """Of one that is there only to refuse."""
    for line in backend.starting("http-request") if backend else ():
        if (
            line.words[1:2]
            and line.words[1] in _REFUSALS
            and not {"if", "unless"} & set(line.words)
        ):
            status = _status(line, line.words[1])
            break
    else:
        status = 503 if backend and not backend.starting("server") else 0
    return status


def _key(fetch: str) -> tuple[list[Subject], dict[str, int]]:
    if found := re.fullmatch(r"src,ipmask\((\d\d?)(?:,(\d{1,3}))?\)", fetch):
        return [IP], {
            "ipv4_prefix": min(int(found[1]), 32),
            "ipv6_prefix": min(int(found[2] or 128), 128),
        }
    name, has_source, _ = fetch.partition("+src")
    if name in _COMPOSITES:
        return [*_COMPOSITES[name], *[IP] * bool(has_source)], {}
    # A hash of a value tells clients apart as the value does.
    return [
        subject_of(
            re.sub(r",(?:sha[12]|crc32c?|xxh\d+|hex|digest|wt6|sdbm|djb2)(?:\([^)]*\))?", "", fetch)
        )
    ], {}


def _add_limits(rules: _Rules, sections: list[Section], imported: Imported) -> None:
    tables = {e.name: line for e in sections for line in e.starting("stick-table")}
    tables |= {
        f"{e.name}/{t.words[1]}": t for e in sections for t in e.starting("table") if t.words[1:]
    }
    captured = {name.title() for each in sections for name in _captures(each)[0]}
    made: dict[Excess, list[ImportedLimit]] = {}
    for refusal in rules.refusals.values():
        track, line = refusal.track, refusal.places[0][0]
        table = tables.get(track.table)
        stored = re.search(
            r"http_req_rate\((\d{1,9})(ms|[smhd])?\)", " ".join(table.words) if table else ""
        )
        period_us = parse_duration(stored[1] + (stored[2] or "ms")) if stored else 0
        if not table or not 1000 <= period_us <= 24 * DAY:
            imported.leave_out(
                line, f"the table {track.table} is not here, or has no http_req_rate"
            )
            continue
        subjects, settings = _key(track.key)
        if HOST in subjects[:-1] and "Host" not in captured:
            subjects.remove(HOST)
            imported.note(track.line, "the host is not logged, so it is left out of the key")
        for each in (e for e in subjects if e.kind == "header"):
            if each.name not in captured:
                imported.note(
                    track.line,
                    f"the log needs this key: add `capture request header {each.name} len 128`",
                )
            elif "forwarded" in each.name.lower():
                imported.note(
                    track.line, f"the policy counts by all of {each.name}, not by one address in it"
                )
        own: dict[str, Any] = {"like": "haproxy", "key": key_of(subjects), **settings}
        own |= {"rate": str(Rate(refusal.excess.most, period_us))} | _expiry(table)
        own |= {"status": refusal.status} if refusal.status != 403 else {}
        own |= {"stacking": "in_order"} if track.follows_a_refusal else {}
        same = [e for e in rules.tracks if (e.table, e.key) == (track.table, track.key)]
        own |= {"counts_malformed": True} if any(each.precedes_parsing for each in same) else {}
        has_key = both(*map(is_sent, subjects))
        counted = given(either(*(each.when for each in same)), has_key)
        refused = given(either(*(when for _, when in refusal.places)), both(has_key, counted))
        # Where the key alone decides who is spared, what is counted of them changes nothing.
        if all(each.subject in subjects for each in tests_in(refused)) and not settings:
            counted, refused = both(counted, refused), ALWAYS
        origins = [(table, f"the table {track.table}"), *((e.line, "counts") for e in same)]
        origins += [(each, "refuses") for each, _ in refusal.places]
        acl = [refusal.excess.line.words[1]] * (refusal.excess.line.words[0] == "acl")
        name = imported.free_name(track.table, *(f"{track.table}-{each}" for each in acl))
        if not implies(both(counted, refused), NEVER):
            numbers = partial(_numbers, table, refusal.excess)
            imported.limits.append(ImportedLimit(name, own, [*origins], numbers, counted, refused))
            imported.limits[-1].also_denied = rules.denials.get(refusal.status, NEVER)
            made.setdefault(refusal.excess, []).append(imported.limits[-1])
    for limits in made.values():
        tie(limits if len({each.settings["rate"] for each in limits}) == 1 else [])


def _expiry(table: Line) -> dict[str, str]:
    found = re.fullmatch(r"(\d{1,9})(ms|[smhd])?", table.after("expire") or "")
    own = int(found[1]) and parse_duration(f"1{found[2] or 'ms'}") * int(found[1]) if found else 0
    return {"expire": format_duration(own)} if 0 < own <= 366 * DAY else {}


def _numbers(table: Line, excess: Excess, limit: Limit) -> Iterator[Edit]:
    assert limit.rate
    if limit.period_us % 1000 or limit.period_us > 24 * DAY or limit.rate.calendar:
        period_us = min(limit.period_us // 1000 * 1000, 24 * DAY)
        nearest = Rate(round((limit.quota or 0) * period_us / limit.period_us), period_us)
        raise UnenforceableError(
            f"a table's period is whole milliseconds, up to 24 days; the nearest is {nearest}"
        )
    number = str((limit.quota or 0) + excess.is_inclusive)
    yield Edit(excess.line.file, excess.line.spans[excess.position], number)
    for word, (start, _) in zip(table.words, table.spans, strict=True):
        if found := re.search(r"(?<=http_req_rate\()\w+", word):
            yield Edit(
                table.file,
                (start + found.start(), start + found.end()),
                format_duration(limit.period_us),
            )
    if bool(limit.expire) != bool(_expiry(table)):
        raise UnenforceableError("its table's `expire` can be changed, but not added or removed")
    if limit.expire:
        yield Edit(
            table.file, table.spans[table.words.index("expire") + 1], format_duration(limit.expire)
        )


def _captures(section: Section) -> tuple[list[str], list[str]]:
    """The headers between braces in the log, of the request and of the response."""
    found: dict[str, list[str]] = {"request": [], "response": []}
    for words in (each.words for each in section.lines):
        if (
            words[:1] == ("capture",)
            and words[2:3] == ("header",)
            and words[3:]
            and words[1] in found
        ):
            found[words[1]].append(words[3])
        elif words[:2] == ("declare", "capture") and "".join(words[2:3]) in found:
            found[words[2]].append("-")
        elif words[1:2] == ("capture",) and words[3:4] == ("len",):
            named = re.fullmatch(r"(?:req\.)?f?hdr\(([\w-]+)\)", words[2])
            found["request"].append(named[1] if named else "-")
    for words in (
        e.words for e in section.lines if e.words[1:2] == ("capture",) and e.words[3:4] == ("id",)
    ):
        side = found["request" if words[0] == "http-request" else "response"]
        named = re.fullmatch(r"(?:re[qs]\.)?f?hdr\(([\w-]+)\)", words[2])
        if named and "".join(words[4:5]) in map(str, range(len(side))):
            side[int(words[4])] = named[1]
    return found["request"], found["response"]
