"""What tells a limit's counters apart, and which requests have no such thing."""

import ipaddress
import re
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gateaudit.core.arrays import Flags, flags
from gateaudit.core.sql import TRUE, Sql, column, joined, when
from gateaudit.policies.limits import Limit
from gateaudit.policies.origins import probe_of
from gateaudit.policies.view import View
from gateaudit.replay.algorithms.interface import algorithm_of
from gateaudit.store.schema import MASK
from gateaudit.store.urls import as_in_query

Subjects = Mapping[str, pa.Array]
_NOT_SENT = ""


def key_attributes(view: View, limits: Sequence[Limit]) -> dict[str, Sql]:
    """Each is NULL where the log cannot tell."""
    keys = {key for limit in limits for key in limit.key}
    found = {name: column(name) for name in ("caller", "caller_id", "caller_kind", "token")}
    # Those without a caller are told apart by address, so that they can be counted as affected.
    needs_all = any(e.reads_addresses and not set(e.key) <= {"caller", "token"} for e in limits)
    found["ip"] = when(TRUE if needs_all else view["caller_id"].is_null(), column("client_ip"))
    plain = {name: view[name] for name in ("host", "method")}
    # A gateway counts by the routes that it was given, whatever the traffic would teach.
    plain["route"] = view["stated_route"]
    plain["path"] = view["match_path"].or_else(view["path"])
    query = view["match_query"].or_else(view["query"], _NOT_SENT)
    query = when(view.snapshot.comes_from(lambda source: source.logs_query), query)
    as_sent = joined("?", [view["path"], view["query"]])
    plain["url"] = when(query.is_not_null(), view["url_hash"].or_else(as_sent))
    for key in (each for each in keys if each.startswith("query:")):
        name = re.escape(as_in_query(key.removeprefix("query:")))
        value = query.extract(f"(?:^|&){name}=([^&]+)").or_else(_NOT_SENT)
        plain[key] = when(query.is_not_null(), value.unless(MASK))
    for key in (each for each in keys if each.startswith(("path:", "url:"))):
        kind, _, regex = key.partition(":")
        # With a hash for each secret, so that hidden parts are still told apart.
        whole = (
            joined("?", [plain["path"], query.unless(_NOT_SENT)])
            if kind == "url"
            else plain["path"]
        )
        part = whole.extract(regex).or_else(_NOT_SENT).unless(MASK)
        plain[key] = when(plain[kind].is_not_null(), part)
    found |= {name: each.cast("VARCHAR") for name, each in plain.items() if name in keys}
    for key in sorted({key for limit in limits for key in limit.captured_keys}):
        probe = probe_of(key, "hash")
        value = view.snapshot.probe(probe).or_else(when(view.surely_lacks(probe), _NOT_SENT))
        found[key] = value.cast("VARCHAR")
    return found


class Key:
    """One limit's key, for each subject."""

    def __init__(self, subjects: Subjects, limit: Limit) -> None:
        count = len(subjects["caller"])
        keyless, self.unknown = np.zeros((2, count), bool)
        self.columns: list[pa.Array] = []
        for name in (each for each in limit.key if each != "global"):
            values, lacks = _part(subjects, name, limit)
            self.columns.append(values)
            keyless |= lacks
            self.unknown |= flags(values.is_null()) & ~lacks
        usual = "shared" if algorithm_of(limit).guests_share_a_key else "skip"
        fallback = limit.without_key or usual
        self.skipped: Flags = keyless & (fallback == "skip")
        if fallback == "ip" and keyless.any():
            address = _networks(subjects["ip"], limit)
            self.columns.append(pc.if_else(keyless, address, None))
            self.unknown |= keyless & flags(address.is_null())

    def labels(self) -> pa.Array:
        """As reports show it."""
        if not self.columns:
            return pa.repeat("everyone", len(self.unknown))
        parts = [each.fill_null("") for each in self.columns]
        return pc.utf8_trim_whitespace(pc.binary_join_element_wise(*parts, " "))


def _part(subjects: Subjects, name: str, limit: Limit) -> tuple[pa.Array, Flags]:
    """Its values, and the subjects that are known to have none."""
    if name in ("caller", "token"):
        own = subjects["caller_id"]
        values = own if name == "caller" else pc.coalesce(subjects["token"], own)
        return values, flags(pc.equal(subjects["caller_kind"], "guest"))
    values = _networks(subjects["ip"], limit) if name == "ip" else subjects[name]
    return values, flags(pc.equal(values, _NOT_SENT))


def _networks(addresses: pa.Array, limit: Limit) -> pa.Array:
    if (limit.ipv4_prefix, limit.ipv6_prefix) == (32, 128):
        return addresses

    def network(address: str) -> str:
        prefix, whole = (limit.ipv6_prefix, 128) if ":" in address else (limit.ipv4_prefix, 32)
        try:
            return (
                address if prefix == whole else str(ipaddress.ip_network((address, prefix), False))
            )
        except ValueError:
            return address

    encoded = pc.dictionary_encode(addresses)
    networks = pa.array(map(network, encoded.dictionary.to_pylist()), pa.string())
    return networks.take(encoded.indices)
