"""A limit as a policy states it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal, Self, cast

from pydantic import (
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

from gateaudit.core.units import MAX_COUNT, SECOND, Duration, Rate, RateField
from gateaudit.core.yaml_document import AnyCase, Many, Section, suggest
from gateaudit.policies.match import Match

KeyName = Literal["caller", "ip", "route", "global"]
Count = Annotated[int, Field(ge=0, le=MAX_COUNT)]

ALGORITHM_KEYS = ("rate", "anchor", "count_rejected", "burst", "nodelay", "delay", "expire", "max")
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


class Cost(Section):
    match: Match = Field(default_factory=lambda: Match())
    cost: Count


class Penalty(Section):
    """A refusal locks the key out. Each request meanwhile restarts the lock, `factor` longer."""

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
    match: Match = Field(default_factory=lambda: Match())
    group: str | None = None
    key: Annotated[Many[Annotated[KeyName, AnyCase]], Field(min_length=1)] = ("caller",)
    algorithm: AlgorithmField = Field(cast(Any, "fixed_window"), validate_default=True)
    rate: RateField | None = None
    max: Count | None = None
    anchor: Annotated[Literal["clock", "first_request"], AnyCase] = "clock"
    count_rejected: bool = False
    burst: Count | None = None
    nodelay: bool = False
    delay: Count = 0
    expire: Duration | None = None
    status: Annotated[int, Field(ge=400, le=599)] = 429
    cost: Many[Cost] = ()
    penalty: Penalty | None = None
    nodes: Annotated[int, Field(ge=1, le=256)] = 1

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

    @field_validator("match")
    @classmethod
    def _knows_no_response(cls, match: Match) -> Match:
        if any(each.status or each.response_type for each in match.walk()):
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
        return self

    @model_serializer(mode="wrap")
    def _states_the_basics(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """A reader should not need to know the defaults of these."""
        key = self.key[0] if len(self.key) == 1 else list(self.key)
        stated = {"name": self.name, "key": key, "algorithm": self.algorithm.name}
        return stated | {name: value for name, value in dump(self).items() if name not in stated}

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
        """`algorithms` is needed to change the algorithm by its name."""
        own = self.model_dump(exclude_defaults=True) | {"algorithm": self.algorithm}
        return Limit.model_validate(merge_limit(own, changes, algorithms or {}), context=algorithms)

    def with_quota(self, quota: int) -> "Limit":
        return (
            self.edited(rate=self.rate.with_count(quota)) if self.rate else self.edited(max=quota)
        )

    def overridden(self, override: Override) -> "Limit":
        return self.edited(**{key: value for key, value in override if value is not None})

    def describe(self) -> str:
        dumped = self.model_dump(exclude_defaults=True)
        own = {key: dumped[key] for key in (*ALGORITHM_KEYS, "nodes") if key in dumped}
        amount = own.pop("rate", None) or f"{own.pop('max')} at once"
        details = [key if value is True else f"{key} {value}" for key, value in own.items()]
        return ", ".join([f"{amount} by {' and '.join(self.key)}", self.algorithm.name, *details])


def merge_limit(
    base: dict[str, Any], changes: dict[str, Any], algorithms: Algorithms
) -> dict[str, Any]:
    """A change of algorithm drops the inherited keys that the new one does not take."""
    algorithm = algorithms.get(str(changes.get("algorithm")).lower())
    dropped = set(ALGORITHM_KEYS) - set(algorithm.keys if algorithm else ALGORITHM_KEYS)
    if "delay" in changes or "nodelay" in changes:
        dropped |= {"delay", "nodelay"}
    return {key: value for key, value in base.items() if key not in dropped} | changes
