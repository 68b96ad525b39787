"""Changes to a policy's limits as the command line gives them, such as `per-key.rate=30`."""

import re
from collections.abc import Iterable
from typing import Any

from pydantic import ValidationError

from gateaudit.core.errors import PolicyError
from gateaudit.core.yaml_document import describe, parse_yaml
from gateaudit.policies.consistency import mistakes_in
from gateaudit.policies.limits import Limit
from gateaudit.policies.model import Policy
from gateaudit.replay.algorithms.registry import ALGORITHMS

Raw = dict[str, Any]


def edit_policy(policy: Policy, edits: Iterable[str], option: str = "--set") -> Policy:
    """Applies edits such as `per-key.rate=30/minute`. A bare count keeps the rate's period."""
    changes: dict[str, Raw] = {}
    for edit in edits:
        name, key, text = split_edit(edit, option)
        value = parse_yaml(text, option, PolicyError).data
        rate = policy.limit(name).rate
        if key == "rate" and rate and text.strip().isdecimal():
            value = f"{text.strip()}/{str(rate.with_count(1)).partition('/')[2]}"
        changes.setdefault(name, {})[key] = value
    for name, own in changes.items():
        if "name" in own:
            raise PolicyError(f"{option} {name}.name: a limit is known by its name, which stays")
        try:
            policy = policy.replacing(policy.limit(name).edited(ALGORITHMS, **own))
        except ValidationError as failure:
            path, message = describe(failure, Limit)
            raise PolicyError(f"{option} {'.'.join(map(str, (name, *path)))}: {message}") from None
    for path, message in mistakes_in(policy) if changes else ():
        place = [policy.limits[path[1]].name, *path[2:]] if isinstance(path[1], int) else path
        raise PolicyError(f"{option}: {'.'.join(map(str, place))}: {message}")
    return policy


def split_edit(edit: str, option: str) -> tuple[str, str, str]:
    if not (found := re.fullmatch(r"(?s)\s*(.+?)\.([\w-]+)\s*=(.+)", edit)):
        raise PolicyError(f"{option} takes LIMIT.KEY=VALUE, such as per-key.rate=30/minute")
    return found[1], found[2], found[3]
