"""A limit as a policy states it."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal, Self, cast

from pydantic import (
    AfterValidator,
    Field,
    PlainSerializer,
    PlainValidator,
    SerializerFunctionWrapHandler,
    ValidationInfo,
    WithJsonSchema,
    field_validator,
    model_serializer,
    model_validator,
)

from gateaudit.core.errors import InputError
from gateaudit.core.times import zone_or_offset
from gateaudit.core.units import MAX_COUNT, SECOND, Duration, Rate, RateField, format_duration
from gateaudit.core.yaml_document import AnyCase, Many, Section, suggest
from gateaudit.policies.limiters import profiles
from gateaudit.policies.match import Match
from gateaudit.policies.origins import checked_origin, probe_of
from gateaudit.policies.patterns import is_found
from gateaudit.store.plan import Probe

KEY_WORDS = ("caller", "token", "ip", "route", "host", "method", "path", "url", "global")


def _key_name(text: str) -> str:
    kind, _, regex = text.partition(":")
    if kind not in ("path", "url") or not regex:
        return checked_origin(text, ("header", "field", "query"), KEY_WORDS)
    is_found(regex, "")
    if not re.search(r"(?<!\\)\((?!\?[^P<])", regex):
        raise ValueError(f"put the part to count by in brackets, as in {kind}:^/teams/([^/]+)")
    return text


KeyName = Annotated[str, AfterValidator(_key_name)]
Count = Annotated[int, Field(ge=0, le=MAX_COUNT)]

ALGORITHM_KEYS = (
    "rate",
    "anchor",
    "timezone",
    "count_rejected",
    "burst",
    "nodelay",
    "delay",
    "expire",
    "refuses",
    "max",
)
"""The keys of a limit that only some algorithms take."""


@dataclass(frozen=True)
class AlgorithmTerms:
    """What a policy needs to know of an algorithm. Each is defined in `replay/algorithms/`."""

    name: ClassVar[str]
    keys: ClassVar[tuple[str, ...]]
    """Those of `ALGORITHM_KEYS` that it takes."""

    def __str__(self) -> str:
        return self.name

    def capacity(self, quota: int, burst: int | None) -> int:
        """How many requests one node admits at once from an idle key."""
        return quota

    def check(self, limit: "Limit", rate: Rate) -> None:
        """Raises a ValueError for numbers that it cannot run with."""


Algorithms = Mapping[str, AlgorithmTerms]
"""By name. Limits that name their algorithm are validated with this as the context."""


def _algorithm(value: Any, info: ValidationInfo) -> AlgorithmTerms:
    if isinstance(value, AlgorithmTerms):
        return value
    algorithms: Algorithms = info.context or {}
    if found := algorithms.get(str(value).strip().lower()):
        return found
    raise ValueError(f"unknown value; {suggest(str(value), algorithms)}")


AlgorithmField = Annotated[
    AlgorithmTerms,
    PlainValidator(_algorithm),
    PlainSerializer(str),
    WithJsonSchema({"type": "string"}),
]


def _zone(name: str) -> str:
    try:
        zone_or_offset(name)
    except InputError as error:
        raise ValueError(str(error)) from None
    return name


Zone = Annotated[str, AfterValidator(_zone)]


class Cost(Section):
    match: Match = Field(default_factory=lambda: Match())
    cost: Count = 1
    field: Annotated[str, Field(pattern="^[^,]+$")] | None = None
    """Of the log. A request that has a number there costs that, and any other costs `cost`."""

    @model_validator(mode="after")
    def _states_a_cost(self) -> Self:
        if not self.model_fields_set & {"cost", "field"}:
            raise ValueError("a cost needs `cost` or `field`")
        return self

    @model_serializer(mode="wrap")
    def _stays_valid(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return dict(dump(self)) | ({} if self.field else {"cost": self.cost})

    @property
    def probe(self) -> Probe | None:
        return probe_of(f"field:{self.field}", "number") if self.field else None


class Penalty(Section):
    """A refusal locks the key out. A lock that restarts is `factor` longer each time."""

    duration: Duration
    factor: Annotated[float, Field(ge=1, le=100)] = 1
    max: Duration = 3600 * SECOND

    @model_validator(mode="before")
    @classmethod
    def _bare_duration(cls, value: Any) -> Any:
        return value if isinstance(value, dict) else {"duration": value}

    @model_validator(mode="after")
    def _max_is_read(self) -> Self:
        if self.factor == 1 and "max" in self.model_fields_set:
            raise ValueError("max caps a lock that grows, so it needs a factor above 1")
        return self

    @property
    def longest_us(self) -> int:
        return max(self.duration, self.max) if self.factor > 1 else self.duration


class Override(Section):
    rate: RateField | None = None
    burst: Count | None = None
    max: Count | None = None

    @model_validator(mode="before")
    @classmethod
    def _bare_rate(cls, value: Any) -> Any:
        return value if isinstance(value, dict) else {"rate": value}

    @model_validator(mode="after")
    def _changes_something(self) -> Self:
        if all(value is None for _, value in self):
            raise ValueError("an override needs a rate, a burst or a max")
        return self


class Limit(Section):
    name: Annotated[str, Field(min_length=1, max_length=200)]
    enabled: bool = True
    like: str | None = None
    match: Match = Field(default_factory=lambda: Match())
    group: str | None = None
    key: Annotated[Many[KeyName], Field(min_length=1)] = ("caller",)
    without_key: Annotated[Literal["skip", "shared", "ip"], AnyCase] | None = None
    """By default as the algorithm has it."""
    ipv4_prefix: Annotated[int, Field(ge=0, le=32)] = 32
    ipv6_prefix: Annotated[int, Field(ge=0, le=128)] = 128
    counter: str | None = None
    tied: str | None = None
    """Limits with the same name here come from one setting of a gateway, but count apart."""
    algorithm: AlgorithmField = Field(cast(Any, "fixed_window"), validate_default=True)
    rate: RateField | None = None
    max: Count | None = None
    anchor: Annotated[Literal["clock", "epoch", "first_request"], AnyCase] = "clock"
    timezone: Zone | None = None
    count_rejected: bool = False
    burst: Count | None = None
    nodelay: bool = False
    delay: Count = 0
    expire: Duration | None = None
    refuses: Match | None = None
    """Of the requests that it counts, those that it may refuse."""
    counts_malformed: bool = False
    """It also counts what the gateway turned away as not being HTTP, and never refuses that."""
    dry_run: bool = False
    status: Annotated[int, Field(ge=400, le=599)] = 429
    also_denied: Match | None = None
    """Requests that get that status whatever the limit says, so that it tells nothing of them."""
    cost: Many[Cost] = ()
    penalty: Penalty | None = None
    penalty_kind: Annotated[Literal["restarts", "fixed"], AnyCase] = "restarts"
    stacking: Annotated[Literal["together", "in_order", "alone"], AnyCase] = "together"
    clock: Annotated[Literal["exact", "seconds"], AnyCase] = "exact"
    runs_in: Annotated[Literal["gateway", "backend"], AnyCase] = "gateway"
    nodes: Annotated[int, Field(ge=1, le=256)] = 1

    @model_validator(mode="before")
    @classmethod
    def _starts_from_its_profile(cls, value: Any, info: ValidationInfo) -> Any:
        if not isinstance(value, dict) or value.get("like") is None:
            return value
        like = str(value["like"]).strip().lower()
        preset = profiles()[like].sets if like in profiles() else {}
        return merge_limit(preset, value, info.context or {}, keeps_profile=True) | {"like": like}

    @field_validator("like")
    @classmethod
    def _is_a_profile(cls, like: str | None) -> str | None:
        if like is not None and like not in profiles():
            raise ValueError(f"unknown limiter; {suggest(like, profiles())}")
        return like

    @field_validator("cost", mode="before")
    @classmethod
    def _bare_cost(cls, value: Any) -> Any:
        return {"cost": value} if isinstance(value, str | int) else value

    @field_validator(*ALGORITHM_KEYS)
    @classmethod
    def _belongs_to_the_algorithm(cls, value: Any, info: ValidationInfo) -> Any:
        algorithm = info.data.get("algorithm")
        if algorithm and info.field_name not in algorithm.keys:
            others: Algorithms = info.context or {}
            fitting = [name for name, each in others.items() if info.field_name in each.keys]
            raise ValueError(
                f"{algorithm} takes {', '.join(algorithm.keys)}; remove this key, "
                f"or set algorithm to {' or '.join(fitting[:3]) or 'another'}"
            )
        return value

    @field_validator("match", "refuses", "also_denied")
    @classmethod
    def _knows_no_response(cls, match: Match | None) -> Match | None:
        if match and any(each.status or each.response_type for each in match.walk()):
            raise ValueError("a limit decides before there is a response, so it cannot match one")
        return match

    @model_validator(mode="after")
    def _can_run(self) -> Self:
        if "max" in self.algorithm.keys:
            if self.max is None:
                raise ValueError("max is required, such as `max: 20`")
        elif self.rate is None:
            raise ValueError("rate is required, such as `rate: 60/minute`")
        elif self.rate.count is not None:
            self.algorithm.check(self, self.rate)
        if self.nodelay and self.delay:
            raise ValueError("nodelay and delay exclude each other; remove one")
        if self.timezone and self.anchor == "first_request":
            raise ValueError("a window that opens with the first request has no timezone")
        usual = profiles()[self.like].sets.get("ipv6_prefix", 128) if self.like else 128
        has_prefix = self.ipv4_prefix != 32 or self.ipv6_prefix not in (128, int(usual))
        if has_prefix and not self.reads_addresses:
            raise ValueError("a prefix groups addresses, so it needs `key: ip`")
        if self.penalty and self.penalty.factor > 1 and self.penalty_kind == "fixed":
            raise ValueError("a fixed penalty never restarts, so it takes no factor")
        return self

    @model_serializer(mode="wrap")
    def _states_the_basics(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """A reader should not need to know the defaults of these."""
        key = self.key[0] if len(self.key) == 1 else list(self.key)
        stated = {"name": self.name, "key": key, "algorithm": self.algorithm.name}
        stated |= {name: value for name, value in dump(self).items() if name not in stated}
        # What a profile sets goes without saying, and what departs from it must be said.
        for name, preset in (profiles()[self.like].sets if self.like else {}).items():
            own = stated.pop(name, getattr(self, name))
            applies = name not in ALGORITHM_KEYS or name in self.algorithm.keys
            if applies and str(own).lower() != preset:
                stated[name] = own
        return stated

    @property
    def is_by_caller(self) -> bool:
        return "caller" in self.key or "token" in self.key

    @property
    def refusable(self) -> Match | None:
        """The well-formed requests that it may refuse. None if it may refuse all that it counts."""
        return self.refuses or (Match() if self.counts_malformed else None)

    @property
    def reads_addresses(self) -> bool:
        return "ip" in self.key or self.without_key == "ip"

    @property
    def setting(self) -> str:
        """Equal for limits that have one rate, whatever becomes of it."""
        return f"={self.tied}" if self.tied else f"+{self.counter}" if self.counter else self.name

    @property
    def captured_keys(self) -> list[str]:
        return [each for each in self.key if each.startswith(("header:", "field:"))]

    def matches(self) -> list[Match]:
        return [
            self.match,
            *filter(None, [self.refuses, self.also_denied]),
            *(e.match for e in self.cost),
        ]

    def probes(self) -> Iterator[Probe]:
        yield from (probe_of(each, "hash") for each in self.captured_keys)
        yield from (each.probe for each in self.cost if each.probe)

    @property
    def quota(self) -> int | None:
        """The rate's count, or `max`. None is unlimited."""
        return self.rate.count if self.rate else self.max

    @property
    def period_us(self) -> int:
        return self.rate.period_us if self.rate else 0

    @property
    def capacity(self) -> int | None:
        """How many requests one node admits at once from an idle key."""
        return None if self.quota is None else self.algorithm.capacity(self.quota, self.burst)

    def edited(self, algorithms: Algorithms | None = None, /, **changes: Any) -> "Limit":
        """`algorithms` is needed to change the algorithm or the profile."""
        known = algorithms or {self.algorithm.name: self.algorithm}
        merged = merge_limit(self.model_dump(exclude_defaults=True), changes, known)
        return Limit.model_validate(merged, context=known)

    def with_quota(self, quota: int) -> "Limit":
        return (
            self.edited(rate=self.rate.with_count(quota)) if self.rate else self.edited(max=quota)
        )

    def overridden(self, override: Override) -> "Limit":
        return self.edited(**{key: value for key, value in override if value is not None})

    def describe(self) -> str:
        """All but its name, its status and the requests that it is about."""
        own = self.model_dump(mode="json", exclude_defaults=True, exclude=_UNDESCRIBED)
        amount = own.pop("rate", None) or f"{own.pop('max')} at once"
        details = [
            value if key == "algorithm" else key if value is True else f"{key} {value}"
            for key, value in own.items()
            if key not in ("name", "key", "status")
        ]
        if self.penalty:
            growth = f" times {self.penalty.factor:g}" if self.penalty.factor > 1 else ""
            details.append(f"penalty {format_duration(self.penalty.duration)}{growth}")
        return ", ".join([f"{amount} by {' and '.join(self.key)}", *details])


_UNDESCRIBED = {"enabled", "match", "refuses", "also_denied", "group", "tied", "cost", "penalty"}


def merge_limit(
    base: dict[str, Any],
    changes: dict[str, Any],
    algorithms: Algorithms,
    *,
    keeps_profile: bool = False,
) -> dict[str, Any]:
    """A change of algorithm or profile drops the inherited keys that no longer fit."""
    profile = None if keeps_profile else profiles().get(str(changes.get("like")).lower())
    replaced = profile.sets if profile else {}
    algorithm = algorithms.get(str((replaced | changes).get("algorithm")).lower())
    dropped = set(ALGORITHM_KEYS) - set(algorithm.keys if algorithm else ALGORITHM_KEYS)
    if "delay" in changes or "nodelay" in changes:
        dropped |= {"delay", "nodelay"}
    if profile:
        set_by_any = {key for each in profiles().values() for key in each.sets}
        dropped |= set_by_any - {"status", "ipv6_prefix"}
    return {key: value for key, value in base.items() if key not in dropped} | changes
