"""Fields of successful responses that came, went or changed their type."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from gateaudit.audit.choosing import ROUTE
from gateaudit.audit.rules.structure import SHAPING_PARAMETERS, fields_of_shapes
from gateaudit.core.sql import column, concat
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
    def typed(self) -> _Seen:
        return sum((e for kind, e in self.kinds.items() if kind not in (_NULL, _MIXED)), _Seen())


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
    for row in side.view.database.rows(
        f"""
        WITH {fields_of_shapes(str(side.view), is_wanted, _ENDPOINT)}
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
    def ended(was: _Seen, of_old: _Seen, still: _Seen, of_new: _Seen) -> bool:
        is_over = not still.count or still.last_us < of_new.first_us + _ROLLOUT * of_new.span_us
        return is_over and _only_on_one_side(was, of_old, still, of_new, comparisons)

    def began(already: _Seen, of_old: _Seen, now: _Seen, of_new: _Seen) -> bool:
        is_young = (
            not already.count or already.first_us > of_old.last_us - _ROLLOUT * of_old.span_us
        )
        return is_young and _only_on_one_side(now, of_new, already, of_old, comparisons)

    for path in sorted(old.keys() | new.keys()):
        before, after, name = old[path], new[path], _dotted(path)
        parents = [each[before.parent or after.parent].kinds[_OBJECT] for each in (old, new)]
        evidence = (before.seen, parents[0], after.seen, parents[1])
        # The items of a list are no fields: it may simply be empty.
        is_field = path != "$" and not path.endswith("]")
        if is_field and ended(*evidence):
            text = f"the field {name} is gone"
            yield Change(
                kind="field_removed",
                severity="error",
                requests=parents[1].count,
                text=text,
                route=route,
                field=name,
            )
        elif is_field and began(*evidence):
            text = f"the field {name} is new"
            yield Change(
                kind="field_added",
                severity="info",
                requests=after.seen.count,
                text=text,
                route=route,
                field=name,
            )
        elif before.seen.count and after.seen.count:
            # A null says nothing about a type, unless nothing else is ever sent.
            of_old, of_new = (e.typed if e.typed.count else e.seen for e in (before, after))
            was, now = (
                max(_kinds(e), key=lambda kind: e.kinds[kind].count) for e in (before, after)
            )
            other = [
                k for k in _kinds(after) if began(before.kinds[k], of_old, after.kinds[k], of_new)
            ]
            if _NULL in (was, now):
                other = (
                    [now]
                    if ended(before.kinds[was], before.seen, after.kinds[was], after.seen)
                    else []
                )
            if other and _MIXED not in (was, now) and was != _NULL:
                subject = f"{'the items of' if path.endswith(']') else 'the field'} {name}"
                yield Change(
                    kind="type_changed",
                    severity="error",
                    before=was,
                    after=other[0],
                    requests=after.kinds[other[0]].count,
                    text=f"{subject if name else 'the body'} changed from {was} to {other[0]}",
                    route=route,
                    field=name,
                )


def _kinds(own: _Field) -> list[str]:
    seen = sorted(kind for kind, each in own.kinds.items() if each.count)
    return [each for each in seen if each not in (_NULL, _MIXED)] or seen


def _only_on_one_side(
    own: _Seen, of_own: _Seen, other: _Seen, of_other: _Seen, comparisons: int
) -> bool:
    # What one job made appear for a short while is an optional field, whatever its count.
    is_lasting = own.count == of_own.count or 3 * own.span_us >= of_own.span_us
    is_rare = other.count * of_own.count <= 2 * _ROLLOUT * own.count * of_other.count
    lacking = of_other.count - other.count
    return is_lasting and is_rare and is_one_sided(own.count, of_own.count, lacking, comparisons)


def _dotted(path: str) -> str:
    return re.sub(r'^\$\.?|\[\d+\]|"', "", path).lstrip(".")
