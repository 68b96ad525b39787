"""What a store remembers of its findings, as a result and as a document for people."""

from collections import Counter
from collections.abc import Iterator

from gateaudit.audit.history import read_history
from gateaudit.audit.review import found_by_fingerprint
from gateaudit.audit.rules.base import rules_of
from gateaudit.audit.run import audit
from gateaudit.core.times import from_us
from gateaudit.policies.model import Policy
from gateaudit.reports.audit import place_of
from gateaudit.reports.document import Block, Heading, Item, counted, first_to_fit
from gateaudit.reports.results.history import HistoryResult, RememberedFinding
from gateaudit.reports.watching import require_history
from gateaudit.reports.wording import stretch
from gateaudit.store.snapshot import Snapshot

_ORDER = ("back", "new", "known", "accepted", "gone")
_MOST_SHOWN = range(16, 5, -1)


def history_of(snapshot: Snapshot, policy: Policy) -> HistoryResult:
    """As the last audit left it. The words come from an audit that is not remembered."""
    require_history(snapshot.everyone)
    entries, rules = read_history(snapshot.folder).findings, rules_of(policy)
    found = found_by_fingerprint(audit(snapshot, policy)) if entries else {}
    listed = [
        RememberedFinding(
            fingerprint=name,
            rule=each.rule,
            state=each.state,
            first_seen=from_us(each.first_us),
            last_seen=from_us(each.last_us),
            finding=place_of(found[name], rules[each.rule]) if name in found else None,
            callers=None if each.callers is None else len(each.callers),
            reason=each.acceptance.reason if each.acceptance else None,
            expires=each.acceptance.expires if each.acceptance else None,
            awaits_notice=each.untold is not None,
        )
        for name, each in entries.items()
        if snapshot.time_range.touches(each.first_us, each.last_us)
        if name in found or not snapshot.chosen
    ]
    listed.sort(key=lambda e: (_ORDER.index(e.state), -e.last_seen.timestamp(), e.fingerprint))
    return HistoryResult(findings=listed, narrowed_to=snapshot.chosen and snapshot.chosen.caller)


def history_document(history: HistoryResult, *, verbose: bool = False) -> list[Block]:
    return first_to_fit(_blocks(history, most) for most in ([None] if verbose else _MOST_SHOWN))


def _blocks(history: HistoryResult, most: int | None) -> Iterator[Block]:
    whose = f" in requests from {history.narrowed_to}" if history.narrowed_to else ""
    if not history.findings:
        yield f"This store remembers no finding{whose}. Each `gateaudit audit` adds those it shows."
        return
    states = Counter(each.state for each in history.findings)
    counts = ", ".join(f"{count:,} {state}" for state, count in states.items())
    yield Heading(f"{counted(len(history.findings), 'finding')}{whose}: {counts}")
    shown = history.findings[:most]
    for each in shown:
        details = [
            f"seen {stretch(each.first_seen, each.last_seen)}; fingerprint {each.fingerprint}"
        ]
        details += [f"accepted until {each.expires}: {each.reason}"] if each.reason else []
        details += ["not yet sent by --notify"] if each.awaits_notice else []
        yield Item(each.state, ": ".join(filter(None, (each.rule, each.finding))), details)
    if more := len(history.findings) - len(shown):
        yield Item("…", f"and {more:,} more; --verbose lists them")
