"""A candidate policy as its differences from today's, which are small enough for a link."""

import base64
import json
import re
import zlib
from collections.abc import Iterator, Mapping
from itertools import count
from typing import Any

import pyarrow as pa

from gateaudit.audit.choosing import of_caller
from gateaudit.audit.loading import load_policy, parse_policy
from gateaudit.core.errors import InputError, PolicyError
from gateaudit.core.sql import Row, literal
from gateaudit.core.yaml_document import parse_yaml, to_yaml
from gateaudit.policies.gateways.hiding import masked
from gateaudit.policies.limiters import profiles
from gateaudit.policies.limits import Limit, Override
from gateaudit.policies.loader import policy_yaml
from gateaudit.policies.model import Caller, LogDefaults, Policy
from gateaudit.policies.named_requests import NO_NAME
from gateaudit.policies.view import View
from gateaudit.replay.algorithms.registry import ALGORITHMS, new_limit
from gateaudit.replay.binding import bind
from gateaudit.replay.traffic import Traffic
from gateaudit.replay.whatif.edits import edit_policy
from gateaudit.replay.whatif.study import Study, as_enforced
from gateaudit.reports.questions.listing import Listing
from gateaudit.reports.wording import listing
from gateaudit.store.hashing import fingerprint_of
from gateaudit.store.snapshot import Snapshot

Patch = dict[str, Any]
"""By `section` or `section/name`: the new content, or None for what is removed."""

_NAMED = {"limits": "Limit", "callers": "Caller", "rules": "Rule"}
_ORDER = "order of the limits"
_FIXED = ("logs", "openapi")
"""They name files of the server, so a candidate keeps today's."""
_MOST_BYTES = 1 << 20


def editable_yaml(policy: Policy) -> str:
    return policy_yaml(policy.with_limits(*policy.limits, logs=LogDefaults(), openapi=None))


def _entries(policy: Policy) -> Patch:
    content = parse_yaml(editable_yaml(policy), "candidate", PolicyError).data
    content["limits"] = {each["name"]: each for each in content.get("limits", ())}
    named = {f"{key}/{n}": each for key in _NAMED for n, each in content.get(key, {}).items()}
    others = {key: each for key, each in content.items() if key not in _NAMED}
    return named | others | {_ORDER: list(content["limits"])}


def patch_between(today: Policy, candidate: Policy) -> Patch:
    old, new = _entries(today), _entries(candidate)
    if candidate.description:
        old["description"], new["description"] = today.description, candidate.description
    return {key: new.get(key) for key in old | new if old.get(key) != new.get(key)}


def patched(today: Policy, patch: Patch) -> Policy:
    if not patch:
        return today
    content: dict[str, Any] = {key: {} for key in _NAMED}
    for key, value in (_entries(today) | patch).items():
        section, _, name = key.partition("/")
        if value is not None:
            (content[section] if section in _NAMED else content)[name or section] = value
    order, limits = content.pop(_ORDER, None), content["limits"]
    listed = [each for each in order if isinstance(each, str)] if isinstance(order, list) else []
    content["limits"] = [limits[e] for e in dict.fromkeys([*listed, *limits]) if e in limits]
    return from_yaml(today, to_yaml(content))


def from_yaml(today: Policy, text: str) -> Policy:
    """The text may come from anyone. It reaches no file, and its rules are never run."""
    stated = parse_yaml(text, "candidate", PolicyError).data
    for key in (each for each in _FIXED if isinstance(stated, dict) and each in stated):
        raise PolicyError(f"`{key}` cannot be changed here; the download keeps today's")
    written = parse_policy(text, "candidate", today.api)
    own = [name for name, each in Policy.model_fields.items() if not each.exclude]
    changes = {name: getattr(written, name) for name in (*own, "rule_lines") if name not in _FIXED}
    if written.description == load_policy().description:
        changes["description"] = ""
    return today.with_limits(*changes.pop("limits"), **changes)


def without_tokens(snapshot: Snapshot, today: Policy, policy: Policy) -> Policy:
    """A token that was typed as a caller becomes its fingerprint, since it goes into a link."""
    typed = {fingerprint_of(each): each for each in policy.callers if each not in today.callers}
    if not typed:
        return policy
    logged = snapshot.database.rows(
        "SELECT unnest([token, caller]) AS value FROM (SELECT DISTINCT token, caller FROM traffic)"
        " INTERSECT FROM typed",
        typed=pa.table({"value": [*typed, *typed.values()]}),
    )
    seen = {each["value"] for each in logged}
    hidden = {
        key: fingerprint
        for fingerprint, key in typed.items()
        if fingerprint in seen or (key not in seen and _may_be_a_token(key))
    }
    callers = {hidden.get(key, key): each for key, each in policy.callers.items()}
    return policy.with_limits(*policy.limits, callers=callers, description=policy.description)


def _may_be_a_token(key: str) -> bool:
    return masked(key) != key and not re.fullmatch("[0-9a-f]{16}", key)


def to_link(patches: Mapping[str, Patch]) -> str:
    """`patches` are by the name of the policy that each changes."""
    packed = zlib.compress(json.dumps(patches, separators=(",", ":")).encode(), 9)
    return base64.urlsafe_b64encode(packed).decode().rstrip("=") if patches else ""


def from_link(text: str) -> dict[str, Patch]:
    try:
        packed = base64.urlsafe_b64decode(text + "==")
        found = json.loads(zlib.decompressobj().decompress(packed, _MOST_BYTES)) if text else {}
        return {name: dict(each.items()) for name, each in found.items()}
    except (ValueError, zlib.error, AttributeError, RecursionError):
        raise InputError("the link's candidate is cut short or damaged") from None


def differences(today: Policy, candidate: Policy) -> list[Row]:
    old, new = _entries(today), _entries(candidate)
    kept = [[name for name in a[_ORDER] if name in b[_ORDER]] for a, b in ((old, new), (new, old))]
    old[_ORDER], new[_ORDER] = kept
    for key in (each for each in new.keys() - old.keys() if each.startswith("rules/")):
        # A rule that today's policy only inherits has settings all the same.
        name = key.partition("/")[2]
        if name in today.rules:
            old[key] = _entries(today.with_limits(*today.limits, rule_lines={name: 0})).get(key)
    rows: list[Row] = []
    for key in old | new:
        section, _, name = key.partition("/")
        subject = f"{_NAMED[section]} {name}" if name else section.capitalize()
        before, after = old.get(key), new.get(key)
        if section == "limits" and not (before and after):
            before = today.limit(name).describe() if before else None
            after = candidate.limit(name).describe() if after else None
        rows += _differing(subject, [], before, after)
    return rows


def _differing(subject: str, path: list[str], old: Any, new: Any) -> Iterator[Row]:
    if old == new:
        return
    if all(each is None or isinstance(each, dict) for each in (old, new)) and (old or new):
        old, new = old or {}, new or {}
        for key in old | new:
            yield from _differing(subject, [*path, key], old.get(key), new.get(key))
        return
    if [old, new] in (["true", None], [None, "true"]):
        old, new = ("on", "off") if old else ("off", "on")
    words = " ".join(each.replace("_", " ") for each in path if each != "limits")
    yield {
        "setting": f"{subject}: {words}" if words else subject,
        "today": _in_a_line(old),
        "candidate": _in_a_line(new),
    }


def _in_a_line(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{key} {_in_a_line(each)}" for key, each in value.items())
    if isinstance(value, list):
        return "; ".join(map(_in_a_line, value))
    return "not set" if value is None else str(value)


def with_setting(policy: Policy, name: str, key: str, value: Any) -> Policy:
    limit = policy.limit(name)
    if key == "like" and not value:
        # It keeps behaving as it did, under settings of its own.
        return policy.replacing(limit.model_copy(update={"like": None}))
    edits = [f"{name}.{key}={json.dumps(value)}"]
    chosen = profiles()[value].sets["algorithm"] if key == "like" else value
    if key in ("algorithm", "like") and "burst" in ALGORITHMS[chosen].keys and limit.burst is None:
        # As many may then come at once as a window lets through today.
        edits.append(f"{name}.burst={max(limit.quota or 1, 1)}")
    return edit_policy(policy, edits, "Limit")


def with_new_limit(snapshot: Snapshot, policy: Policy) -> Policy:
    """It comes last."""
    key, names = "caller" if "caller" in snapshot.columns else "ip", {e.name for e in policy.limits}
    name = next(e for n in count(1) if (e := f"new-limit-{n}") not in names)
    rate = "1000/hour" if policy.active_limits else "60/minute"
    return policy.with_limits(*policy.limits, new_limit(name=name, key=key, rate=rate))


def without_limit(policy: Policy, name: str) -> Policy:
    callers = {key: _without(each, name) for key, each in policy.callers.items()}
    return policy.with_limits(*(e for e in policy.limits if e.name != name), callers=callers)


def _without(caller: Caller, limit: str) -> Caller:
    return caller.model_copy(
        update={"limits": {name: each for name, each in caller.limits.items() if name != limit}}
    )


def limit_for(policy: Policy, name: str, key: str) -> Limit:
    """As it is for that key of `callers`."""
    limit = policy.limit(name)
    own = dict(policy.overrides(limit)).get(key)
    return limit.overridden(own) if own else limit


def with_own_numbers(
    policy: Policy, name: str, key: str, quota: int | None = None, burst: int | None = None
) -> Policy:
    """An override keeps its period, and whichever number is not given."""
    limit = policy.limit(name)
    earlier = dict(policy.overrides(limit)).get(key)
    stated = {setting: value for setting, value in earlier or () if value is not None}
    if quota is not None:
        own = limit_for(policy, name, key)
        rate = own.rate if own.quota is not None else limit.rate
        stated |= {"rate": rate.with_count(quota)} if rate else {"max": quota}
    if burst is not None:
        stated["burst"] = burst
    return policy.with_override(key, name, Override(**stated)) if stated else policy


def without_override(policy: Policy, name: str, key: str) -> Policy:
    caller = policy.callers[key]
    left = (
        _without(caller, name)
        if name in caller.limits
        else caller.model_copy(update={"rate": None})
    )
    callers = {k: e for k, e in (policy.callers | {key: left}).items() if k != key or e != Caller()}
    return policy.with_limits(*policy.limits, callers=callers)


def override_key(snapshot: Snapshot, policy: Policy, name: str, who: str) -> str:
    """Under which key of `callers` an override reaches `who`. It is an error if none would."""
    if who in dict(policy.overrides(policy.limit(name))):
        return who
    own = of_caller(snapshot, policy, who)
    assert own.chosen
    assert own.chosen.caller
    view, shown, limit = View(own, policy), own.chosen.caller, policy.limit(name)
    seen = view.database.rows(f"SELECT DISTINCT caller, caller_id, token FROM {view} LIMIT 1000")
    logged = {value for row in seen if row["caller"] == shown for value in row.values()}
    stated = [key for key in policy.callers if {key, fingerprint_of(key)} & logged]
    key = next(iter(stated), shown)
    if _takes_effect(snapshot, policy, limit, key):
        return key
    holders = sorted({row["caller"] for row in seen} - {None, shown})
    hint = f"; this address is used by {listing(holders)}" if holders else ""
    raise InputError(
        f"'{name}' counts no request under {shown}, so an override would do nothing. "
        f"It counts by {' and '.join(limit.key)}{hint}"
    )


def _takes_effect(snapshot: Snapshot, policy: Policy, limit: Limit, key: str) -> bool:
    bare = {k: Caller(name=each.name, tier=each.tier) for k, each in policy.callers.items()}
    alone = with_own_numbers(
        policy.with_limits(*policy.limits, callers=bare), limit.name, key, limit.quota or 1
    )
    traffic = Traffic.for_limits(View(snapshot, alone), alone.active_limits)
    return any((e.variant == 1).any() for e in bind(traffic, alone) if e.limit.name == limit.name)


def idle_overrides(snapshot: Snapshot, today: Policy, policy: Policy) -> list[str]:
    """Notes on the new ones that reach no request, which is mostly a slip."""
    return [
        f"The override of '{limit.name}' for {key} reaches no stored request."
        for limit in policy.quota_limits
        for key, own in policy.overrides(limit)
        if own != dict(today.overrides(limit)).get(key)
        and not _takes_effect(snapshot, policy, limit, key)
    ]


def affected(study: Study) -> Listing:
    """Everyone who is refused or delayed under either policy, the most changed first."""
    after, before = study.simulation, as_enforced(study.calibrated, study.simulation.policy)
    table = after.view.database.table_of(
        "affected",
        f"""
        SELECT coalesce(b.caller, b.client_ip, {literal(NO_NAME)}) AS caller,
            sum(b.requests)::BIGINT AS requests, sum(a.limited)::BIGINT AS refused_today,
            sum(b.limited)::BIGINT AS refused, sum(a.delayed)::BIGINT AS delayed_today,
            sum(b.delayed)::BIGINT AS delayed
        FROM later b LEFT JOIN earlier a ON a.caller_kind = b.caller_kind
            AND coalesce(a.caller_id, a.client_ip, '') = coalesce(b.caller_id, b.client_ip, '')
        GROUP BY 1 HAVING sum(b.limited + b.delayed + coalesce(a.limited + a.delayed, 0)) > 0
        """,
        earlier=before.clients,
        later=after.clients,
    )
    order = "abs(refused - refused_today) DESC, abs(delayed - delayed_today) DESC, caller"
    return Listing(after.view, f"FROM {table}", order, table)


def over_time(study: Study, buckets: int) -> tuple[list[Row], list[Row]]:
    """The refusals and delays of today, and those of the candidate."""
    after = study.simulation
    return as_enforced(study.calibrated, after.policy).by_time(buckets), after.by_time(buckets)
