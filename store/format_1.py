"""Reading the manifest of store format 1. `ingest/upkeep.py` then rewrites its segments."""

import hashlib
import itertools
from collections.abc import Iterable
from typing import Any

from gateaudit.store.plan import Capture, Part, Probe, Reading, Secret

_SEARCHED: tuple[Part, ...] = ("response", "url")


def as_format_2(manifest: dict[str, Any]) -> dict[str, Any]:
    """It keeps `version` 1 until the segments have been rewritten."""
    by_settings = manifest.get("captures", {})
    for source in manifest.get("sources", {}).values():
        settings = source.pop("settings")
        source["format_1_settings"] = settings
        source["captures"] = [list(by_settings).index(settings)]
        source["reading"] = {"timezone": source.pop("timezone")}
        source["opening"] = source["head"]
        # Format 1 did not record which sources had requests in common.
        source["shares_rows"] = True
    return manifest | {"captures": list(by_settings.values())}


def settings_digest(reading: Reading, columns: list[str], secrets: Iterable[Secret]) -> str:
    """What format 1 recorded of a log that was read with a detected format."""
    described = [
        None,
        reading.timezone or "UTC",
        reading.trusted_proxies,
        reading.basic_user_is_name,
        sorted(columns),
        sorted(each.detector for each in secrets),
        True,
    ]
    return hashlib.sha256(repr(described).encode()).hexdigest()[:12]


def recovered_reading(
    digest: str, timezone: str | None, columns: list[str], plan: Capture
) -> Reading | None:
    """Tries each reading that the digest could stand for. A user's own format cannot be found."""
    secrets = {
        Secret(each.pattern, each.standalone)
        for each in plan.secrets
        if any(Probe(part, "find", pattern=each.detector).column in columns for part in _SEARCHED)
    }
    for proxies, is_name in itertools.product(range(101), (False, True)):
        reading = Reading(None, timezone, proxies, is_name)
        if settings_digest(reading, columns, secrets) == digest:
            return reading
    return None
