"""Telling apart the logs of gateways that have nothing to do with each other."""

import pyarrow as pa

from gateaudit.core.sql import column
from gateaudit.policies.limits import Limit
from gateaudit.policies.view import View

# Beyond this many, those without a refusal are judged together, since each costs a replay.
_MOST_APART = 8
_FEW = 20


def related_sources(view: View) -> list[list[int]]:
    """Groups of sources that share no key, so that one cannot lend its hours to another."""
    snapshot = view.snapshot
    keys = set(map(_telling_column, view.policy.quota_limits))
    # A store that saves results gets ready for its second source.
    if "" in keys or (len(snapshot.spans) == 1 and not snapshot.saved):
        return [list(snapshot.spans)]
    groups = {number: [number] for number in snapshot.spans}
    for key in sorted(keys):
        is_keyed = column(key).is_not_null()
        own = (
            view.rolled_up(f"{key} AS key, source", is_keyed, adding={})
            if snapshot.saved
            else f"(SELECT {key} AS key, source FROM {view} WHERE {is_keyed})"
        )
        if len(groups) > _FEW:
            # One link for each source joins most of them, and spares listing each key's thousands.
            firsts = f"(SELECT key, min(source) AS first FROM {own} GROUP BY key)"
            links = (
                f"SELECT [min(first), source] FROM {own} JOIN {firsts} USING (key) GROUP BY source"
            )
            _join(groups, view.database.arrow(links))
        leaders = {"source": list(groups), "leader": [each[0] for each in groups.values()]}
        if len(set(leaders["leader"])) > 1:
            shared = f"""
                SELECT DISTINCT list_sort(list(DISTINCT leader))
                FROM {own} JOIN leaders USING (source)
                GROUP BY key HAVING min(leader) < max(leader)
            """
            _join(groups, view.database.arrow(shared, leaders=pa.table(leaders)))
    distinct = list({id(each): each for each in groups.values()}.values())
    return distinct if len(distinct) <= _MOST_APART else _quiet_ones_together(view, distinct)


def _join(groups: dict[int, list[int]], related: pa.Table) -> None:
    for first, *others in related[0].to_pylist():
        for other in (each for each in others if groups[each] is not groups[first]):
            smaller, larger = sorted((groups[other], groups[first]), key=len)
            larger += smaller
            groups |= dict.fromkeys(smaller, larger)


def _telling_column(limit: Limit) -> str:
    """One in which two requests of the same key are sure to agree, if there is any."""
    if limit.is_by_caller and limit.without_key != "shared":
        return "client"
    return (
        "client_ip"
        if "ip" in limit.key and (limit.ipv4_prefix, limit.ipv6_prefix) == (32, 128)
        else ""
    )


def _quiet_ones_together(view: View, groups: list[list[int]]) -> list[list[int]]:
    refused = view.refused
    found = view.database.arrow(f"SELECT DISTINCT source FROM {view} WHERE {refused}")
    refusing, together = set(found[0].to_pylist()), dict[object, list[int]]()
    for group in groups:
        traits = [view.snapshot.manifest.sources[each].traits for each in group]
        timing = frozenset((each.resolution_us, each.only_end_known) for each in traits)
        together.setdefault(group[0] if refusing.intersection(group) else timing, []).extend(group)
    return list(together.values())
