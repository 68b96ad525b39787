"""The stored requests under a policy, and which of them its limits refused."""

from gateaudit.core.sql import Sql, any_of
from gateaudit.policies.matching import matching
from gateaudit.policies.named_requests import NamedRequests
from gateaudit.store.schema import DRY_RUN


class View(NamedRequests):
    @property
    def refused(self) -> Sql:
        """Whether a limit refused the request. This is the only definition.

        A backend's answer counts only for a limit that runs there.
        """
        return self.looks_refused & ~self.is_denied_anyway

    @property
    def is_denied_anyway(self) -> Sql:
        """Another rule gave it, or would have given it, the status of a refusal."""
        limits = (each for each in self.policy.quota_limits if each.also_denied)
        return any_of(
            self["status"].eq(e.status) & matching(self, e.also_denied) for e in limits
        ).is_true()

    @property
    def is_malformed(self) -> Sql:
        """The gateway could not read a request, so it answered before any limit could."""
        lacks_some = self.snapshot.comes_from(
            lambda each: 0 < each.traits.filled["method"] < each.traits.filled["time"]
        )
        return (lacks_some & self["method"].is_null() & self["status"].is_in([400, 408])).is_true()

    @property
    def decided_against(self) -> Sql:
        """Whether a limit refused the request, or would have but for a dry run."""
        return self.refused | self["refused_by"].eq(DRY_RUN)

    @property
    def told_to_wait(self) -> Sql:
        """To a client, any 429 says the same as a refusal, whoever sent it."""
        only_429 = self["refused_by"].is_absent and self.policy.refusal_statuses == (429,)
        return self.refused if only_429 else self.refused | self["status"].eq(429)
