"""Fields of successful responses that came, went or changed their type."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from gateaudit.audit.choosing import ROUTE
from gateaudit.audit.rules.structure import SHAPING_PARAMETERS, fields_of_shapes, shapes_of
from gateaudit.core.sql import TRUE, column, concat
from gateaudit.reports.questions.changes.evidence import is_one_sided
from gateaudit.reports.questions.changes.sides import Side
from gateaudit.reports.results.diff import Change

_APART = "\x1f"
# Another version, or a parameter such as `expand`, gives another body by design.
_ENDPOINT = concat(
    ROUTE, _APART, column("api_version").or_else(""), _APART, SHAPING_PARAMETERS.or_else("")
)
_OBJECT, _NULL, _MIXED = "an object", "null", "mixed"
_LEAST_RESPONSES = 5
_ROLLOUT = 0.1
"""The share of the time, next to the release, in which old and new answers may be mixed."""


@dataclass(frozen=True)
class _Seen:
    count: int = 0
    first_us: int = 1 << 62
    last_us: int = -(1 << 62)

    def __add__(self, other: "_Seen") -> "_Seen":
        first, last = min(self.first_us, other.first_us), max(self.last_us, other.last_us)
        return _Seen(self.count + other.count, first, last)

    @property
    def span_us(self) -> int:
        return self.last_us - self.first_us


@dataclass
class _Field:
    parent: str = ""
    kinds: dict[str, _Seen] = field(default_factory=lambda: defaultdict(_Seen))

    @property
    def seen(self) -> _Seen:
        return sum(self.kinds.values(), _Seen())

    @property
    def types(self) -> list[str]:
        return sorted(k for k, e in self.kinds.items() if e.count and k not in (_NULL, _MIXED))

    @property
    def typed(self) -> _Seen:
        return sum((self.kinds[each] for each in self.types), _Seen())

    @property
    def objects(self) -> _Seen:
        """A shape does not tell an empty object from values of mixed types."""
        return self.kinds[_OBJECT] + self.kinds[_MIXED]


class _Share(NamedTuple):
    """The responses that have something, of those that could."""

    part: _Seen
    whole: _Seen


_Body = dict[str, _Field]


def field_changes(old: Side, new: Side) -> tuple[list[Change], int]:
    """Also returns how many routes had enough bodies on both sides."""
    before, after = _bodies(old), _bodies(new)
    shared = sorted(before.keys() & after.keys())
    found = {
        (each.kind, each.route, each.field): each
        for endpoint in shared
        for each in _changes(
            endpoint.split(_APART)[0], before[endpoint], after[endpoint], len(shared)
        )
    }
    return list(found.values()), len(shared)


def _bodies(side: Side) -> dict[str, _Body]:
    found: dict[str, _Body] = defaultdict(lambda: defaultdict(_Field))
    if side.view["response_shape"].is_absent:
        return {}
    is_wanted = f"sum(n) OVER by_endpoint >= {_LEAST_RESPONSES}"
    shapes = shapes_of(side.view, TRUE, _ENDPOINT)
    for row in side.view.database.rows(
        f"""
        WITH {fields_of_shapes(shapes, is_wanted)}
        SELECT endpoint, field, parent, coalesce(kind, if(is_null, '{_NULL}', '{_MIXED}')) AS kind,
            sum(n)::BIGINT AS count, min(first_us) AS first_us, max(last_us) AS last_us
        FROM seen GROUP BY ALL
        """
    ):
        own = found[row["endpoint"]][row["field"]]
        own.parent = row["parent"]
        own.kinds[row["kind"]] += _Seen(row["count"], row["first_us"], row["last_us"])
    return found


def _changes(route: str, old: _Body, new: _Body, comparisons: int) -> Iterator[Change]:
    for path in sorted(old.keys() | new.keys()):
        before, after, name = old[path], new[path], _dotted(path)
        of_old, of_new = (each[before.parent or after.parent].objects for each in (old, new))
        shares = _Share(before.seen, of_old), _Share(after.seen, of_new)
        # The items of a list are no fields: it may simply be empty.
        is_item = path.endswith("]")
        is_field = path != "$" and not is_item
        about = partial(Change, route=route, field=name)
        if is_field and _has_ended(*shares, comparisons):
            text = f"the field {name} is gone"
            yield about(kind="field_removed", severity="error", requests=of_new.count, text=text)
        elif is_field and _has_begun(*shares, comparisons):
            text = f"the field {name} is new"
            yield about(kind="field_added", severity="info", requests=after.seen.count, text=text)
        elif (types := _retyped(before, after, comparisons)) and not (is_item and _NULL in types):
            subject = f"the field {name}" if name else "the body"
            yield about(
                kind="type_changed",
                severity="error",
                before=types[0],
                after=types[1],
                requests=after.kinds[types[1]].count,
                text=f"{'the items of ' * is_item}{subject} changed from {' to '.join(types)}",
            )


def _retyped(before: _Field, after: _Field, comparisons: int) -> tuple[str, str] | None:
    """A null says nothing about a type, unless nothing else is sent any more."""
    if not before.typed.count:
        return None
    was = max(before.types, key=lambda each: before.kinds[each].count)
    if not after.typed.count:
        shares = _Share(before.typed, before.seen), _Share(_Seen(), after.kinds[_NULL])
        return (was, _NULL) if _has_ended(*shares, comparisons) else None
    for kind in after.types:
        shares = _Share(before.kinds[kind], before.typed), _Share(after.kinds[kind], after.typed)
        if _has_begun(*shares, comparisons):
            return was, kind
    return None


def _has_ended(old: _Share, new: _Share, comparisons: int) -> bool:
    is_over = new.part.last_us < new.whole.first_us + _ROLLOUT * new.whole.span_us
    return (is_over or not new.part.count) and _is_only_in(old, new, comparisons)


def _has_begun(old: _Share, new: _Share, comparisons: int) -> bool:
    is_young = old.part.first_us > old.whole.last_us - _ROLLOUT * old.whole.span_us
    return (is_young or not old.part.count) and _is_only_in(new, old, comparisons)


def _is_only_in(own: _Share, other: _Share, comparisons: int) -> bool:
    (part, whole), (rest, of_other) = own, other
    # What one job made appear for a short while is an optional field, whatever its count.
    is_lasting = part.count == whole.count or 3 * part.span_us >= whole.span_us
    is_rare = rest.count * whole.count <= 2 * _ROLLOUT * part.count * of_other.count
    lacking = max(of_other.count - rest.count, 0)
    return is_lasting and is_rare and is_one_sided(part.count, whole.count, lacking, comparisons)


def _dotted(path: str) -> str:
    return re.sub(r'^\$\.?|\[\d+\]|"', "", path).lstrip(".")
