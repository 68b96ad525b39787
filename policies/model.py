"""A policy, with `extends` resolved."""

import re
from collections.abc import Callable, Iterator
from datetime import date
from functools import cached_property
from typing import Annotated, Any, Literal, TypeVar

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    InstanceOf,
    SerializeAsAny,
    SkipValidation,
    field_validator,
    model_validator,
)
from pydantic.json_schema import SkipJsonSchema

from gateaudit.core.arrays import Flags
from gateaudit.core.errors import InputError, PolicyError
from gateaudit.core.sql import Sql
from gateaudit.core.times import zone_named
from gateaudit.core.units import MINUTE, SECOND, Duration, RateField, Share
from gateaudit.core.yaml_document import AnyCase, Many, Section, suggest, to_yaml
from gateaudit.policies.limits import Limit, Override
from gateaudit.policies.match import BodyField, CallerKey, HeaderName, Match, PathPattern, is_blank
from gateaudit.policies.openapi.operations import Api
from gateaudit.policies.origins import checked_origin, probe_of
from gateaudit.policies.routes.known import KnownRoutes
from gateaudit.policies.rule_settings import RuleSettings
from gateaudit.store.plan import Probe

FORMAT_VERSION = 1

Behaviour = Literal["ignores", "pauses", "retries"]
Gateway = Literal["nginx", "envoy", "kong", "traefik", "haproxy"]
Truth = TypeVar("Truth", Sql, Flags)


class Caller(Section):
    name: str | None = None
    tier: str | None = None
    rate: RateField | None = None
    """Overrides every limit that is keyed by caller and has this period."""
    limits: dict[str, Override] = {}

    @model_validator(mode="before")
    @classmethod
    def _bare_name(cls, value: Any) -> Any:
        return {"name": value} if isinstance(value, str) and "/" not in value else value


class Client(Section):
    """What the API tells clients to do after a refusal. The forecast assumes it of newcomers."""

    behaviour: Annotated[Behaviour, AnyCase] = "retries"
    wait: Duration = SECOND
    """For a refusal that does not say how long to wait."""
    jitter: Duration = 5 * SECOND
    factor: Annotated[float, Field(ge=1, le=10)] = 2
    max_wait: Duration = 5 * MINUTE
    attempts: Annotated[int, Field(ge=1, le=1000)] = 3


class AuditSettings(Section):
    exclude: Many[Match] = ()
    min_coverage: Share = 0.9
    idempotency_header: HeaderName = "Idempotency-Key"
    idempotency_fields: Many[BodyField] = ("idempotency_key", "idempotencyKey")
    """Of the request's body, for a request without that header."""


Origin = Annotated[str, AfterValidator(lambda e: checked_origin(e, ("jwt", "header", "field")))]


class Identity(Section):
    """Where a request lacks the named value, what the log itself says stands."""

    caller: Origin | None = None
    tier: Origin | None = None

    def probes(self) -> dict[str, Probe]:
        return {name: probe_of(origin, "name") for name, origin in self if origin}


def _as_text(log_format: Any) -> Any:
    return to_yaml(log_format) if isinstance(log_format, dict) else log_format


def _named_zone(name: str) -> str:
    try:
        zone_named(name)
    except InputError as error:
        raise ValueError(str(error)) from None
    return name


class LogDefaults(Section):
    """For the options of the same names."""

    paths: Many[Annotated[str, Field(min_length=1)]] = ()
    format: Many[Annotated[str, BeforeValidator(_as_text)]] = ()
    timezone: Annotated[str, AfterValidator(_named_zone)] | None = None
    trusted_proxies: Annotated[int, Field(ge=0, le=100)] | None = None


class Waiver(Section):
    rule: str
    reason: Annotated[str, Field(min_length=1)]
    expires: date
    match: Match | None = None
    fingerprint: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _has_a_scope(cls, value: Any) -> Any:
        stated = [
            key for key in ("match", "fingerprint") if isinstance(value, dict) and key in value
        ]
        for key in (key for key in stated if is_blank(value[key])):
            raise ValueError(f"`{key}` is empty: fill it in, or remove it to waive the whole rule")
        if stated[1:]:
            raise ValueError("give `match` or `fingerprint`, not both")
        return value

    @field_validator("fingerprint")
    @classmethod
    def _is_a_fingerprint(cls, text: str) -> str:
        if not re.fullmatch(r"[0-9a-f]{16}", text := text.strip().lower()):
            raise ValueError("a fingerprint is the 16 hexadecimal digits that a report shows")
        return text


class Policy(Section):
    version: Annotated[Literal[1], BeforeValidator(lambda each: 1 if each == "1" else each)] = 1
    description: str = ""
    logs: LogDefaults = Field(default_factory=lambda: LogDefaults())
    gateway: Annotated[Gateway, AnyCase] | None = None
    """The kind of config that its limits are to go back into."""
    openapi: Annotated[str, Field(min_length=1)] | dict[str, Any] | None = None
    """The file that describes the API, or its content."""
    identity: Identity = Field(default_factory=lambda: Identity())
    limits: tuple[Limit, ...] = ()
    callers: dict[CallerKey, Caller] = {}
    routes: dict[str, Many[PathPattern]] = {}
    client: Client = Field(default_factory=lambda: Client())
    audit: AuditSettings = Field(default_factory=lambda: AuditSettings())
    rules: dict[str, SkipValidation[SerializeAsAny[RuleSettings]]] = {}
    waivers: tuple[Waiver, ...] = ()

    name: str = Field("default", exclude=True)
    """The preset's name or the file's path."""
    files: tuple[str, ...] = Field((), exclude=True)
    """Those that it was read from."""
    notes: tuple[str, ...] = Field((), exclude=True)
    """What it leaves out or assumes of a gateway's config that it was read from."""
    left_out: tuple[str, ...] = Field((), exclude=True)
    """The places of that config's limits that it lacks."""
    preset_matches: SkipValidation[tuple[Match, ...]] = Field((), exclude=True)
    """Those that come from a preset, which speaks of more than any one log shows."""
    rule_lines: dict[str, int] = Field({}, exclude=True)
    """The rules that do not come only from `default`, and their lines in the file."""
    api: SkipJsonSchema[InstanceOf[Api] | None] = Field(None, exclude=True)
    """What `openapi` holds."""
    known_routes: SkipJsonSchema[InstanceOf[KnownRoutes]] = Field(KnownRoutes(), exclude=True)
    """Those of a baseline, or of another log that this one is compared with."""

    @cached_property
    def active_limits(self) -> tuple[Limit, ...]:
        return tuple(each for each in self.limits if each.enabled)

    @cached_property
    def quota_limits(self) -> tuple[Limit, ...]:
        """The active limits that can refuse, which an `unlimited` one cannot."""
        return tuple(each for each in self.active_limits if each.quota is not None)

    @property
    def has_quotas(self) -> bool:
        return bool(self.quota_limits)

    @cached_property
    def limits_key(self) -> str:
        """Equal for policies that replay alike."""
        return self.model_dump_json(include={"identity", "limits", "callers"}) + self.routes_key

    @cached_property
    def routes_key(self) -> str:
        """Equal for policies that name routes alike."""
        kept = [sorted(each) for each in vars(self.routes_to_keep).values()]
        return repr((self.routes, self.api and self.api.digest, kept))

    @cached_property
    def routes_to_keep(self) -> KnownRoutes:
        named = frozenset[str]().union(*(each.named_routes() for each in self.rules.values()))
        return self.known_routes | KnownRoutes(literal=named, without_operation=named)

    def knowing(self, routes: KnownRoutes) -> "Policy":
        return (
            self if routes == KnownRoutes() else self._with(known_routes=self.known_routes | routes)
        )

    def with_api(self, api: Api) -> "Policy":
        stated = api.name if api.files else self.openapi
        return self._with(api=api, openapi=stated, files=(*self.files, *api.files))

    @property
    def refusal_statuses(self) -> tuple[int, ...]:
        return tuple(sorted({each.status for each in self.quota_limits} or {429}))

    def with_shadows(self, fits: Callable[[Limit], Truth]) -> Iterator[tuple[Limit, Truth | None]]:
        """Each active limit, and whether an earlier one of its group `fits`, if there is any."""
        claimed: dict[str | None, Truth] = {}
        for limit in self.active_limits:
            yield limit, (earlier := claimed.get(limit.group))
            if limit.group is not None:
                claimed[limit.group] = fits(limit) if earlier is None else earlier | fits(limit)

    def limit(self, name: str) -> Limit:
        for each in self.limits:
            if each.name == name:
                return each
        names = [each.name for each in self.limits]
        hint = suggest(name, names) if names else "it has no limits"
        raise PolicyError(f"the policy {self.name} has no limit named '{name}'; {hint}")

    def with_limits(self, *limits: Limit, **changes: Any) -> "Policy":
        return self._with(**{"limits": limits, "description": "", **changes})

    def replacing(self, limit: Limit, **changes: Any) -> "Policy":
        """The limits that share this one's counter, or are tied to it, follow it."""
        old = next((each for each in self.limits if each.name == limit.name), limit)

        def replaced(other: Limit) -> Limit:
            if other.name == limit.name or other.setting != limit.setting:
                return limit if other.name == limit.name else other
            own = ("burst", "nodelay", "delay", "max", "expire", "dry_run")
            is_twin = limit.tied and all(getattr(other, e) == getattr(old, e) for e in own)
            followed = ("rate", *(own if is_twin and limit.algorithm == other.algorithm else ()))
            return other.model_copy(update={each: getattr(limit, each) for each in followed})

        return self.with_limits(*map(replaced, self.limits), **changes)

    def with_override(self, key: str, limit: str, override: Override) -> "Policy":
        """`key` is a caller as logged, or the name that this policy gives it."""
        key = next((logged for logged, each in self.callers.items() if each.name == key), key)
        caller = self.callers.get(key, Caller())
        changed = caller.model_copy(update={"limits": caller.limits | {limit: override}})
        return self.with_limits(*self.limits, callers=self.callers | {key: changed})

    def _with(self, **changes: Any) -> "Policy":
        """Unlike a copy, it forgets what was worked out from the old values."""
        return Policy.model_construct(
            **{e: getattr(self, e) for e in Policy.model_fields} | changes
        )

    def overrides(self, limit: Limit) -> Iterator[tuple[str, Override]]:
        """The callers for whom this limit differs."""
        periods = {each.period_us for each in self.active_limits if each.is_by_caller}
        for key, caller in self.callers.items():
            if limit.name in caller.limits:
                yield key, caller.limits[limit.name]
            elif caller.rate and limit.rate and limit.quota is not None and limit.is_by_caller:
                # A rate a minute must not replace a daily quota that is stacked on it.
                fits = caller.rate.period_us == limit.period_us or caller.rate.count is None
                if fits or caller.rate.period_us not in periods:
                    yield key, Override(rate=caller.rate)
