"""A limit as a policy states it."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    SerializerFunctionWrapHandler,
    ValidationInfo,
    field_validator,
    model_serializer,
    model_validator,
)

from gateaudit.ingest.yaml_document import AnyCase, Settings
from gateaudit.policies.match import Many, Match
from gateaudit.policies.units import MAX_COUNT, SECOND, Duration, Rate, RateField

AlgorithmName = Literal[
    "fixed_window",
    "sliding_log",
    "sliding_counter",
    "token_bucket",
    "nginx",
    "traefik",
    "haproxy",
    "concurrency",
]
KeyName = Literal["caller", "ip", "route", "global"]
Count = Annotated[int, Field(ge=0, le=MAX_COUNT)]

OWN_KEYS: dict[str, tuple[str, ...]] = {
    "fixed_window": ("rate", "anchor"),
    "sliding_log": ("rate", "count_rejected"),
    "sliding_counter": ("rate", "count_rejected"),
    "token_bucket": ("rate", "burst"),
    "nginx": ("rate", "burst", "nodelay", "delay"),
    "traefik": ("rate", "burst"),
    "haproxy": ("rate", "expire"),
    "concurrency": ("max",),
}
ALGORITHM_KEYS = tuple(dict.fromkeys(key for keys in OWN_KEYS.values() for key in keys))
BUCKETS = ("token_bucket", "nginx", "traefik")
# Buckets count in requests times microseconds, which must fit a 64-bit integer with room to spare.
_MAX_PRODUCT = 1 << 61


class Cost(Settings):
    match: Match = Field(default_factory=lambda: Match())
    cost: Count


class Penalty(Settings):
    """A refusal locks the key out. Each request meanwhile restarts the lock, `factor` longer."""

    duration: Duration
    factor: Annotated[float, Field(ge=1, le=100)] = 1
    max: Duration = 3600 * SECOND

    @model_validator(mode="before")
    @classmethod
    def _bare_duration(cls, value: Any) -> Any:
        return value if isinstance(value, dict) else {"duration": value}

    @property
    def longest_us(self) -> int:
        return max(self.duration, self.max) if self.factor > 1 else self.duration


class Override(Settings):
    rate: RateField | None = None
    burst: Count | None = None
    max: Count | None = None

    @model_validator(mode="before")
    @classmethod
    def _bare_rate(cls, value: Any) -> Any:
        return value if isinstance(value, dict) else {"rate": value}


class Limit(Settings):
    name: Annotated[str, Field(min_length=1, max_length=200)]
    enabled: bool = True
    match: Match = Field(default_factory=lambda: Match())
    group: str | None = None
    key: Annotated[Many[Annotated[KeyName, AnyCase]], Field(min_length=1)] = ("caller",)
    algorithm: Annotated[AlgorithmName, AnyCase] = "fixed_window"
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
        if algorithm and info.field_name not in OWN_KEYS[algorithm]:
            fitting = [name for name, keys in OWN_KEYS.items() if info.field_name in keys]
            raise ValueError(
                f"{algorithm} takes {', '.join(OWN_KEYS[algorithm])}; remove this key, "
                f"or set algorithm to {' or '.join(fitting[:3])}"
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
        if self.algorithm == "concurrency":
            if self.max is None:
                raise ValueError("max is required, such as `max: 20`")
        elif self.rate is None:
            raise ValueError("rate is required, such as `rate: 60/minute`")
        elif self.rate.count is not None:
            self._check_rate(self.rate.count, self.rate)
        if self.nodelay and self.delay:
            raise ValueError("nodelay and delay exclude each other; remove one")
        return self

    def _check_rate(self, count: int, rate: Rate) -> None:
        if self.algorithm in BUCKETS and count == 0:
            raise ValueError("a bucket needs a rate above 0; use fixed_window to refuse everything")
        if self.algorithm == "nginx" and rate.per_second < 0.001:
            raise ValueError("nginx counts in thousandths a second, so this rate would be 0")
        if self.algorithm in ("token_bucket", "traefik") and self.burst == 0:
            raise ValueError("burst is the bucket's capacity here, so it must be 1 or more")
        product = max(count, self.burst or 0, *(each.cost for each in self.cost)) * rate.period_us
        if self.algorithm not in ("fixed_window", "sliding_log") and product > _MAX_PRODUCT:
            raise ValueError("this is too large for this algorithm; use fixed_window")

    @model_serializer(mode="wrap")
    def _states_the_basics(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """A reader should not need to know the defaults of these."""
        key = self.key[0] if len(self.key) == 1 else list(self.key)
        stated = {"name": self.name, "key": key, "algorithm": self.algorithm}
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
        if self.quota is None:
            return None
        if self.algorithm == "nginx":
            return (self.burst or 0) + 1
        if self.algorithm == "traefik":
            return self.burst or 1
        return self.burst or self.quota

    def edited(self, **changes: Any) -> "Limit":
        own = self.model_dump(exclude_defaults=True)
        return Limit.model_validate(merge_limit(own, changes))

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
        return ", ".join([f"{amount} by {' and '.join(self.key)}", self.algorithm, *details])


def merge_limit(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """A change of algorithm drops the inherited keys that the new one does not take."""
    algorithm = str(changes.get("algorithm", "")).lower()
    dropped = set(ALGORITHM_KEYS) - set(OWN_KEYS.get(algorithm, ALGORITHM_KEYS))
    if "delay" in changes or "nodelay" in changes:
        dropped |= {"delay", "nodelay"}
    return {key: value for key, value in base.items() if key not in dropped} | changes
