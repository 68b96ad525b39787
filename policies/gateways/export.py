"""The edits that make a gateway's config enforce a policy."""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

from gateaudit.core.errors import PolicyError
from gateaudit.core.nginx_config import Span
from gateaudit.ingest.capture.callers import API_KEY_HEADERS
from gateaudit.policies.gateways.imported import (
    Edit,
    Imported,
    ImportedLimit,
    UnenforceableError,
    refusing,
)
from gateaudit.policies.gateways.writing import settings_of
from gateaudit.policies.limits import Algorithms, Limit
from gateaudit.policies.model import Policy

_NUMBERS = {"rate", "burst", "nodelay", "delay", "max", "expire"}
_LABELS = {"name", "like", "counter", "tied", "enabled"}
_SCOPE = {"match", "key", "without_key"}
_CREDENTIALS = {f"header:{each}" for each in (*API_KEY_HEADERS, "authorization")}


def edits_for(
    policy: Policy, imported: Imported, algorithms: Algorithms, texts: Callable[[Path], str]
) -> tuple[list[Edit], list[str]]:
    """With notes on them. Raises an error for whatever the config could not be made to do."""
    today = {
        each.name: Limit.model_validate(settings_of(imported, each), context=algorithms)
        for each in imported.limits
    }
    if not policy.limits:
        raise PolicyError(f"the policy {policy.name} has no limits to export")
    for limit in (e for e in policy.quota_limits if e.group and e.name not in today):
        raise PolicyError(f"cannot export '{limit.name}': give it a match in place of its group")
    wanted, added = _paired(policy, today)
    pairs = [(each, wanted.get(each.name)) for each in imported.limits]
    pairs = [(own, limit) for own, limit in pairs if limit or today[own.name].enabled]
    edits = _numbers([(own, today[own.name], limit) for own, limit in pairs if limit], policy)
    for ladder in imported.ladders:
        steps = sorted(
            (wanted[e.name] for e in ladder if e.name in wanted), key=lambda e: e.period_us
        )
        for short, long in (e for e in pairwise(steps) if (e[0].quota or 0) > (e[1].quota or 0)):
            raise PolicyError(
                f"cannot export '{long.name}': {imported.gateway} lets no longer period allow less "
                f"than '{short.name}' does; the nearest is {long.with_quota(short.quota or 0).rate}"
            )
    if imported.restructure:
        more, notes = imported.restructure(policy, pairs, added, texts)
        return [*edits, *more], list(dict.fromkeys(notes))
    others = [f"'{own.name}' is dropped" for own, limit in pairs if limit is None]
    others += [f"'{each.name}' is not in the config" for each in added]
    others += [
        f"'{e.name}' has an override" for e in policy.quota_limits if any(policy.overrides(e))
    ]
    if others:
        raise PolicyError(
            f"cannot export: {others[0]}, and {imported.gateway} takes back only numbers"
        )
    return edits, []


def _paired(policy: Policy, today: dict[str, Limit]) -> tuple[dict[str, Limit], list[Limit]]:
    """The policy's limit for each of the config's, and the new ones."""
    named = {each.name for each in policy.limits}
    wanted = {each.name: each for each in policy.quota_limits if each.name in today}
    added = []
    for limit in (each for each in policy.quota_limits if each.name not in today):
        renamed = (
            name
            for name, own in today.items()
            if name not in named | set(wanted) and not _differences(own, limit, policy) - {"status"}
        )
        if name := next(renamed, None):
            wanted[name] = limit
        else:
            added.append(limit)
    return wanted, added


def _differences(today: Limit, wanted: Limit, policy: Policy) -> set[str]:
    def counted_by(limit: Limit) -> list[str]:
        callers = {*_CREDENTIALS, "token", (policy.identity.caller or "").lower()}
        return sorted("caller" if each.lower() in callers else each.lower() for each in limit.key)

    def value(limit: Limit, key: str) -> Any:
        return counted_by(limit) if key == "key" else getattr(limit, key)

    keys = set(Limit.model_fields) - _NUMBERS - _LABELS
    keys -= set() if policy.quota_limits[1:] else {"stacking"}
    return {each for each in keys if value(today, each) != value(wanted, each)}


def _numbers(limits: Sequence[tuple[ImportedLimit, Limit, Limit]], policy: Policy) -> list[Edit]:
    """Several limits may have a number in one place, and must then agree on it."""
    texts: dict[tuple[Path, Span], tuple[str, Limit]] = {}
    edits = []
    for own, today, wanted in limits:
        with refusing(wanted.name):
            for key in sorted(
                _differences(today, wanted, policy) - (_SCOPE if own.is_guessed else set())
            ):
                raise UnenforceableError(
                    f"its `{key}` is not that of the config, and only numbers go back; "
                    "start from `gateaudit policy import`"
                )
            stated = set(own.numbers(today))
            for edit in own.numbers(wanted):
                text, first = texts.setdefault((edit.file, edit.span), (edit.text, wanted))
                if text != edit.text:
                    raise UnenforceableError(
                        f"one place in the config holds its number and that of '{first.name}', "
                        "so change both alike"
                    )
                edits += [edit] * (edit not in stated)
    return edits


def applied(text: str, edits: Sequence[Edit]) -> str:
    newline = "\r\n" if "\r\n" in text else "\n"

    def pieces() -> Iterator[str]:
        at = 0
        for edit in sorted(dict.fromkeys(edits), key=lambda each: each.span):
            start, end = edit.span
            # A word that goes takes the space before it along.
            is_word = not edit.text and end > start and text[end : end + 1] in (" ", ";")
            yield text[at:start].rstrip(" ") if is_word else text[at:start]
            yield edit.text.replace("\n", newline)
            at = max(at, end)
        yield text[at:]

    return "".join(pieces())
