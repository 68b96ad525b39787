"""Every form of the credential that a request came with, so that none of them is kept anywhere."""

from dataclasses import dataclass, replace
from functools import cached_property, reduce

from gateaudit.core.sql import NULL, Sql, any_of, first_of, joined, when
from gateaudit.ingest.capture.callers import API_KEY_HEADERS, basic_pair, jwt_claims
from gateaudit.ingest.capture.masking import LEAST_CREDENTIAL_BYTES, is_distinctive, worth_masking
from gateaudit.ingest.capture.urls import key_in_query
from gateaudit.ingest.parse.fields import Fields
from gateaudit.store.schema import MASK


@dataclass(frozen=True)
class OwnCredentials:
    secrets: list[Sql]
    """Those that no response and no URL should repeat."""
    users: list[Sql]
    """Basic-auth users, which are keys in some APIs and names in others."""
    in_query: Sql

    @cached_property
    def _every(self) -> list[Sql]:
        return [each for each in (*self.secrets, self.in_query, *self.users) if not each.is_absent]

    @cached_property
    def claims(self) -> Sql:
        """Of the first that is a JSON web token."""
        return first_of(*map(jwt_claims, (*self.secrets, self.in_query))).shared()

    @cached_property
    def joined(self) -> Sql:
        """All of them, or NULL if there are none. Few rows need it, so it is not shared."""
        return joined("\x1f", self._every).unless("") if self._every else NULL

    def masked_in(self, text: Sql) -> Sql:
        text = text.shared()
        # Of a column of short values, such as counts, nothing then needs a look.
        long = when(text.size() >= LEAST_CREDENTIAL_BYTES, text).shared()
        has_one = any_of(long.contains(each) for each in self._every)
        return first_of(when(has_one, reduce(_without, self._every, long)), text)

    def are_in(self, text: Sql, *, distinctive: bool) -> Sql:
        """With `distinctive`, only a secret that could not be there by chance counts."""
        if distinctive:
            return any_of(
                when(text.contains(each), is_distinctive(each), False) for each in self.secrets
            )
        return any_of(text.contains(each).is_true() for each in (*self.secrets, *self.users))

    def are_echoed_in(self, text: Sql) -> Sql:
        return replace(self, secrets=[*self.secrets, self.in_query]).are_in(text, distinctive=True)


def _without(text: Sql, credential: Sql) -> Sql:
    return text.replace(credential.or_else(MASK), MASK)


def own_credentials(fields: Fields, basic_user_is_name: bool) -> OwnCredentials:
    headers = fields.request_headers
    sent = [fields.text("token"), headers.value("authorization")]
    secrets = [each.part(" ", -1) for each in sent] + [headers.value(n) for n in API_KEY_HEADERS]
    header = first_of(*sent)
    pair = when(header.items(1, 6).lower().eq("basic "), basic_pair(header)).shared()
    user, password = pair.part(":", 1), pair.extract("(?s)^[^:]*:(.*)")
    # With no password, or a dummy one, the user is the key.
    secrets.append(when(password.size().or_else(0) <= 1, user, password))
    users = [] if basic_user_is_name else [user, fields.text("basic_user")]
    url = first_of(*(key_in_query(fields.text(each)) for each in ("request", "path", "query")))
    return OwnCredentials(
        [worth_masking(each) for each in secrets if not each.is_absent],
        [when(is_distinctive(each), each).shared() for each in users if not each.is_absent],
        worth_masking(url.shared().url_decoded()),
    )
