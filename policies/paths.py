"""Matching a URL as it was sent, even where the store hides a part of it.

In a path pattern `*` and `{name}` stay within a segment, and `/**` is any number of segments.
"""

import re
from collections.abc import Callable, Iterable

from gateaudit.core.sql import Sql, any_of, case, first_of, joined, literal, when
from gateaudit.policies.origins import path_probe, prefix_probe
from gateaudit.policies.patterns import literal_ends, literal_starts, wildcards
from gateaudit.store.hashing import hash_of
from gateaudit.store.plan import Probe
from gateaudit.store.schema import MASK
from gateaudit.store.snapshot import Snapshot
from gateaudit.store.urls import (
    HASHED,
    UNKNOWN,
    as_in_query,
    marked,
    resolved_path,
    resolved_pattern,
)

_WILDCARD = r"(\*\*|\*|\{\w*\})"


def path_matches(snapshot: Snapshot, pattern: str) -> Sql:
    """NULL where the answer depends on a hidden segment that cannot be compared."""
    pattern, path = resolved_pattern(pattern), snapshot["match_path"].or_else(snapshot["path"])
    return when(
        has_hidden_path(snapshot),
        hidden_path_matches(snapshot, pattern),
        _clear_path_matches(path.shared(), pattern),
    )


def path_is(snapshot: Snapshot, text: str, *, or_starts_so: bool) -> Sql:
    """Letter for letter, as a gateway routes: no wildcards, and a final slash counts."""
    text, path = resolved_pattern(text), snapshot["match_path"].or_else(snapshot["path"]).shared()
    *folders, last = text.split("/")
    key, hidden = snapshot.manifest.hash_key, marked(snapshot["match_path"], "/")

    def fits(doubtful: list[str], doubtful_last: list[str]) -> Sql:
        def segment(own: str, others: list[str]) -> str:
            return f"(?:{'|'.join([re.escape(own), HASHED + hash_of(key, own), *others])})"

        segments = [*(segment(each, doubtful) for each in folders), segment(last, doubtful_last)]
        return hidden.matches(f"^{'/'.join(segments)}{'' if or_starts_so else '$'}")

    def is_so(own: Sql) -> Sql:
        return own.starts_with(text) if or_starts_so else own.eq(text)

    could_fit = fits([UNKNOWN], [UNKNOWN, *[HASHED] * or_starts_so])
    shown = is_so(resolved_path(snapshot["path"]))
    verdict = case([(fits([], []) | shown, True), (~could_fit, False)])
    verdict = verdict.or_else(_as_probed(snapshot, prefix_probe(text))) if or_starts_so else verdict
    return when(has_hidden_path(snapshot), verdict, is_so(path))


def path_fits_regex(snapshot: Snapshot, regex: str) -> Sql:
    """NULL where it fits no part of the path that is shown, but a hidden part might change that."""
    path, shown = snapshot["match_path"].or_else(snapshot["path"]), snapshot["path"]
    hidden = _as_probed(snapshot, path_probe(regex)).or_else(
        _shown_fits(resolved_path(shown), regex)
    )
    return when(has_hidden_path(snapshot), hidden, path.matches(regex))


def _as_probed(snapshot: Snapshot, probe: Probe) -> Sql:
    """Ingest tried it before slashes and dots were resolved, so it counts only if none were."""
    is_plain = resolved_path(snapshot["path"]).eq(snapshot["path"])
    return when(snapshot.captured(probe) & is_plain, snapshot.probe(probe).is_not_null())


def url_fits_regex(snapshot: Snapshot, regex: str) -> Sql:
    """The path and the query as they were sent."""
    url = joined("?", [snapshot["path"], snapshot["query"]]).shared()
    found = when(url.contains(MASK), _shown_fits(url, regex), url.matches(regex))
    return when(snapshot.comes_from(lambda source: source.logs_query), found)


def _shown_fits(shown: Sql, regex: str) -> Sql:
    """The literal start or ending of an anchored expression rules most hidden texts out."""
    before = shown.part(MASK, 1).lower().shared()
    after = shown.part(MASK, -1).lower().shared()
    could_start = any_of(
        before.starts_with(each) | literal(each).starts_with(before)
        for each in map(str.lower, literal_starts(regex))
    )
    could_end = any_of(
        after.ends_with(each) | literal(each).ends_with(after)
        for each in map(str.lower, literal_ends(regex))
    )
    return case([(shown.matches(regex), True), (~(could_start & could_end), False)])


def has_hidden_path(snapshot: Snapshot) -> Sql:
    return snapshot["match_path"].contains(MASK).shared()


def _clear_path_matches(path: Sql, pattern: str) -> Sql:
    stem = pattern.removesuffix("/**").rstrip("/")
    if not re.search(r"[*{]", stem):
        below = path.starts_with if pattern.endswith("/**") else path.eq
        return below(f"{stem}/") | path.eq(stem)
    pieces = re.split(_WILDCARD, pattern.rstrip("/"))
    if len(pieces) == 3 and pieces[:2] == ["", "**"] and pieces[2]:
        return path.ends_with(pieces[2]) | path.ends_with(f"{pieces[2]}/")
    # The longest literal part rules most paths out before the pattern has to run. A search for it
    # would stop at every slash if it began with one.
    literal = max((each.strip("/") for each in pieces[::2]), key=len)
    return when(~path.contains(literal), False, path.matches(_regex(pattern, _segment_regex)))


def hidden_path_matches(snapshot: Snapshot, pattern: str) -> Sql:
    def surely(segment: str) -> str:
        if re.search(_WILDCARD, segment):
            return _segment_regex(segment, but=HASHED + UNKNOWN)
        return f"(?:{re.escape(segment)}|{HASHED}{hash_of(snapshot.manifest.hash_key, segment)})"

    def possibly(segment: str) -> str:
        if re.search(_WILDCARD, segment):
            return f"(?:{_segment_regex(segment)}|{HASHED}[^/]*|{UNKNOWN})"
        return f"(?:{surely(segment)}|{UNKNOWN})"

    path = marked(snapshot["match_path"], "/")
    # A mask may hide only a part of a segment, as in `***.json`.
    shown = snapshot["path"].matches(_regex(pattern, _segment_regex))
    is_sure = path.matches(_regex(pattern, surely)) | shown
    return case([(~path.matches(_regex(pattern, possibly)), False), (is_sure, True)])


def pattern_regex(pattern: str) -> str:
    return _regex(resolved_pattern(pattern), _segment_regex)


def _regex(pattern: str, of_segment: Callable[[str], str]) -> str:
    first, *segments = pattern.rstrip("/").split("/")
    regex = _segment_regex(first)
    for each in segments:
        if each == "**":
            regex += "(?:/.*)?"
        else:
            regex += "/[^/]+" if re.fullmatch(_WILDCARD, each) else f"/{of_segment(each)}"
    return f"^{regex}/?$"


def _segment_regex(segment: str, but: str = "") -> str:
    """Its wildcards match no character of `but`."""
    forms = {"**": f"[^\\n{but}]*", "*": f"[^/{but}]*"}
    return "".join(
        forms.get(piece, f"[^/{but}]+") if position % 2 else re.escape(piece)
        for position, piece in enumerate(re.split(_WILDCARD, segment))
    )


def query_matches(snapshot: Snapshot, name: str, values: Iterable[str]) -> Sql:
    """NULL for a log without queries, and where a hidden value cannot be compared."""
    name, values = as_in_query(name), list(map(as_in_query, values))

    def has(query: Sql, value: str) -> Sql:
        return query.matches(f"(?:^|&){re.escape(name)}=(?i:{value})(?:&|$)")

    query = first_of(snapshot["match_query"], snapshot["query"]).shared()
    clear = when(query.contains(f"{name}="), has(query, wildcards(values, "[^&]*")), False)
    hidden = marked(snapshot["match_query"], "&=")
    hashes = [HASHED + hash_of(snapshot.manifest.hash_key, each.lower()) for each in values]
    sure = [wildcards(values, f"[^&{HASHED}{UNKNOWN}]*"), *hashes, *["[^&]*"] * ("*" in values)]
    possible = [f"[^&]*{UNKNOWN}[^&]*", *(f"{HASHED}[^&]*" for each in values if "*" in each)]
    is_open = has(hidden, "|".join(possible)) | hidden.matches(f"(?:^|&){UNKNOWN}(?:[&=]|$)")
    found = when(
        snapshot["match_query"].contains(MASK),
        case([(has(hidden, "|".join(sure)), True), (~is_open, False)]),
        clear,
    )
    return when(snapshot.comes_from(lambda source: source.logs_query), found).shared()
