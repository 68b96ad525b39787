"""An audit of a store that remembers what it has shown, and sends on what is new."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

from gateaudit.audit.history import Entry, History, Untold, locked_history, write_history
from gateaudit.audit.review import Review, review
from gateaudit.audit.rules.base import rules_of
from gateaudit.audit.run import Audit
from gateaudit.core.errors import InputError, StoreError
from gateaudit.core.times import from_us
from gateaudit.policies.rule_settings import SEVERITIES, Severity
from gateaudit.reports.audit import place_of
from gateaudit.reports.document import counted
from gateaudit.reports.notification import Recipient, inert
from gateaudit.reports.wording import listing, moment
from gateaudit.store.hashing import hash_of
from gateaudit.store.snapshot import Snapshot

_MOST_SENT = 10
_PLAIN_PATIENCE_S, _PATIENCE_S = 5, 600
_NEWS = {"new": "new", "back": "back after it was gone", "lapsed": "no longer accepted"}


def require_history(snapshot: Snapshot) -> None:
    if snapshot.is_temporary:
        raise InputError("only a store remembers findings: give --store")
    if snapshot.chosen:
        raise InputError("the history of findings is of all callers: leave --caller out")


@contextmanager
def remembering(
    audit: Audit,
    *,
    only_new: bool = False,
    recipients: Sequence[Recipient] = (),
    notify: Callable[[str], None] = lambda _: None,
) -> Iterator[Audit]:
    """Gives the audit to report. It counts as shown only if the block ends without a failure."""
    snapshot, is_needed = audit.snapshot, only_new or bool(recipients)
    if is_needed:
        require_history(snapshot)
    with ExitStack() as stack:
        history = None
        if not snapshot.is_temporary and not snapshot.chosen:
            patience_s = _PATIENCE_S if is_needed else _PLAIN_PATIENCE_S
            with _noted_unless(is_needed, notify):
                history = stack.enter_context(locked_history(snapshot.folder, patience_s))
        if history is None:
            yield audit
            return
        is_first, found = not history.findings, review(audit, history)
        history.notifies |= bool(recipients)
        due = _queued(audit, history, found)
        news = found.news | {name: e.untold for name, e in due.items() if e.untold and recipients}
        told = {name: _news_text(each, found) for name, each in news.items() if name in found.found}
        if not only_new and told and not is_first:
            notify(f"new since the last audit: {_brief(told, found)}")
        if found.gone:
            notify(f"now gone: {counted(len(found.gone), 'finding')}; see `gateaudit history`")
        yield audit.only(told) if only_new else audit
        failed = []
        with _noted_unless(is_needed, notify):
            for untold in filter(None, (each.untold for each in due.values())):
                untold.was_tried |= bool(recipients)
            write_history(snapshot.folder, history)
            failed = [e.name for e in recipients if not _send(audit, history, found, due, e)]
            if recipients and due and not failed:
                for each in due.values():
                    each.untold = None
                write_history(snapshot.folder, history)
    if failed:
        raise InputError(f"could not notify {listing(failed)}; the next --notify tries again")


@contextmanager
def _noted_unless(is_needed: bool, notify: Callable[[str], None]) -> Iterator[None]:
    """The history never changes the outcome of a plain audit."""
    try:
        yield
    except StoreError as error:
        if is_needed:
            raise
        notify(f"this audit is not remembered: {error}")


def _queued(audit: Audit, history: History, found: Review) -> dict[str, Entry]:
    """Adds the news that is worth a message to what is untold, and returns what is due now."""
    if not history.notifies:
        return {}
    for fingerprint, news in found.news.items():
        entry = history.findings[fingerprint]
        result, earlier = audit.rules[entry.rule], entry.untold
        if result.severity != "info" or audit.verdict.fails(result):
            if earlier and news.news == "spread":
                callers = earlier.callers + news.callers
                news = earlier.model_copy(update={"callers": callers, "delivered": []})
            entry.untold = news
    return {
        fingerprint: each
        for fingerprint, each in history.findings.items()
        if each.untold
        and found.found.get(fingerprint, {"is_open": each.untold.was_tried})["is_open"]
    }


def _news_text(untold: Untold, found: Review, show: Callable[[str], str] = str) -> str:
    if untold.news != "spread":
        return _NEWS[untold.news]
    names = sorted(show(found.callers[each]) for each in untold.callers if each in found.callers)
    who = f": {listing(names, total=len(untold.callers))}" if names else ""
    return f"reached {counted(len(untold.callers), 'new caller')}{who}"


def _brief(told: dict[str, str], found: Review) -> str:
    rows = ((found.found[name], text) for name, text in told.items())
    return listing([f"{row['rule']} on {row['subject']} ({text})" for row, text in rows])


def _send(
    audit: Audit, history: History, found: Review, due: dict[str, Entry], recipient: Recipient
) -> bool:
    """Each is noted as soon as it has the message, so that none gets it twice."""
    key = hash_of(audit.snapshot.manifest.hash_key, recipient.url)
    own = {name: e for name, e in due.items() if e.untold and key not in e.untold.delivered}
    if not own:
        return True
    if not recipient.send(
        f"gateaudit: news of {counted(len(own), 'finding')}", _message(audit, found, own)
    ):
        return False
    for each in own.values():
        if each.untold:
            each.untold.delivered.append(key)
    write_history(audit.snapshot.folder, history)
    return True


def _message(audit: Audit, found: Review, entries: dict[str, Entry]) -> str:
    rules, lines = rules_of(audit.policy), []

    def severity(fingerprint: str) -> Severity:
        rule = rules.get(entries[fingerprint].rule)
        return rule.severity if rule else "warning"

    worst_first = sorted(entries, key=lambda each: -SEVERITIES.index(severity(each)))
    for fingerprint in worst_first[:_MOST_SENT]:
        entry, row = entries[fingerprint], found.found.get(fingerprint)
        # Of a finding from before this audit's range, the history has no words.
        text = (
            f"{inert(place_of(row, rules[entry.rule]))}, {counted(row['count'], 'request')}"
            if row
            else f"fingerprint {fingerprint}"
        )
        news = _news_text(entry.untold, found, inert) if entry.untold else ""
        seen = f"last seen {moment(from_us(entry.last_us))}"
        lines.append(f"{severity(fingerprint)} {entry.rule} ({news}): {text}, {seen}")
    more = [f"And {len(entries) - _MOST_SENT:,} more."] if worst_first[_MOST_SENT:] else []
    return "\n".join([*lines, *more, "Run gateaudit history on the store for the whole list."])
