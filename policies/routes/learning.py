"""Learning which path segments name one thing among many, as slugs and user names do.

Ingest has already replaced whatever looks like an id. A word gives itself away only by its
siblings: there are many, and they are of one kind.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from gateaudit.policies.routes.templates import segments_of

ID = "{id}"
_RESERVED = """
    me self my mine current new create edit delete search query find filter count all list bulk
    batch export import upload download login logout signin signup register feed latest recent
    popular trending featured random stats summary status health default autocomplete suggest
    validate verify index
"""
RESERVED = frozenset(_RESERVED.split())
"""Beside ids and names, these are routes of their own."""

# How many siblings it takes, by what else speaks for their being of one kind.
_WITH_ONE_SHAPE, _OF_SLUGS, _OF_A_COLLECTION, _OF_ANY_WORDS = 5, 6, 12, 40
_VERSION = re.compile(r"v?\d+(?:\.\d+)*|v\d+[a-z]+\d*|v?\d{4}-?\d\d(?:-?\d\d)?(?:-[a-z]+)?")
# After these come an API's resources, or a site's pages in one language.
_MOUNT = re.compile(r"api|apis|rest|rpc|public|internal|admin|app|[a-z]{2}(?:[-_][A-Za-z]{2})?")
_SLUG = re.compile(r".*(?:\d|[^\W_][-_.+ ][^\W_]|%|[^\x00-\x7f]).*")
_PLURAL = re.compile(r".*[^su]s|people|children|media|news|wiki|blog|staff")
_SINGULAR = re.compile(r"user|u|author|profile|member|tag|category|product|article|post|item")


class Seen(NamedTuple):
    """A route that was served."""

    route: str
    method: str | None
    shape: int | None
    """Equal for responses with the same fields."""


class _Path(NamedTuple):
    rest: tuple[str, ...]
    seen: Seen


def learned_templates(seen: Iterable[Seen]) -> list[str]:
    """Those with a learned parameter, and the literal routes that they must not take in."""
    paths = [_Path(tuple(segments_of(each.route)), each) for each in seen]
    return sorted(set(_below((), [each for each in paths if each.seen.route[:1] == "/"], False)))


def _below(above: tuple[str, ...], paths: Sequence[_Path], is_learned: bool) -> Iterator[str]:
    children: dict[str, list[_Path]] = defaultdict(list)
    for rest, seen in paths:
        if rest:
            children[rest[0]].append(_Path(rest[1:], seen))
        elif is_learned:
            yield "/" + "/".join(above)
    words = {
        name: own
        for name, own in children.items()
        if name != ID and name not in RESERVED and not _VERSION.fullmatch(name)
    }
    if names := _names_among(above, words):
        merged = [path for name in (ID, *names) for path in children.pop(name, [])]
        yield from _below((*above, ID), merged, True)
    for name, own in children.items():
        yield from _below((*above, name), own, is_learned or bool(names))


def _names_among(above: tuple[str, ...], words: dict[str, list[_Path]]) -> list[str]:
    """The siblings that are values of one parameter, if any are."""
    is_mount = all(_MOUNT.fullmatch(each) for each in above) or _VERSION.fullmatch(above[-1])
    if len(words) < _WITH_ONE_SHAPE or (is_mount and above[-1:] != ("u",)):
        return []
    # One that is only posted to, among names that are read, is an action.
    methods = {name: {each.seen.method for each in own} for name, own in words.items()}
    usual, _ = Counter(sorted((m for e in methods.values() for m in e), key=str)).most_common(1)[0]
    words = {name: own for name, own in words.items() if usual in methods[name]}
    resources = sum(
        bool(_PLURAL.fullmatch(name) and len(re.split("[-_]", name)) < 3 and "." not in name)
        for name in words
    )
    if 2 * resources > len(words):
        return []
    shapes = [
        min(own_shapes)
        for own in words.values()
        if (own_shapes := {e.seen.shape for e in own if e.seen.shape is not None and not e.rest})
    ]
    kinds = len(set(shapes))
    if len(shapes) >= _WITH_ONE_SHAPE and kinds > 0.8 * len(shapes):
        return []
    return list(words) if len(words) >= _enough(above[-1], words, shapes, usual) else []


def _enough(parent: str, words: Iterable[str], shapes: list[int], method: str | None) -> int:
    words = list(words)
    is_collection = bool(_PLURAL.fullmatch(parent.lower()) or _SINGULAR.fullmatch(parent.lower()))
    are_slugs = 3 * sum(bool(_SLUG.fullmatch(each)) for each in words) >= 2 * len(words)
    # Actions such as `reset-password` look like slugs, and all answer alike.
    if method not in ("GET", None) or parent == ID:
        return _OF_ANY_WORDS
    if (
        len(shapes) >= _WITH_ONE_SHAPE
        and 2 * len(set(shapes)) <= len(shapes)
        and (is_collection or are_slugs)
    ):
        return _WITH_ONE_SHAPE
    if is_collection:
        return _OF_SLUGS if are_slugs else _OF_A_COLLECTION
    return _OF_A_COLLECTION if are_slugs else _OF_ANY_WORDS
