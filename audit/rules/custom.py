"""A rule that the user writes as a SQL condition."""

import re
from typing import Annotated

import duckdb
from pydantic import AfterValidator

from gateaudit.audit.rules.base import Check, Party, Rule
from gateaudit.core.sql import TRUE, any_of, verbatim
from gateaudit.policies.routes.known import routes_in
from gateaudit.policies.view import View
from gateaudit.store.schema import MASK

_MAY_BE_MASKED = ("path", "query", "host", "tier", "error_code", "request_id", "correlation_id")
_READS_MORE = re.compile(
    r"(?i)\b(?:select|from|table|pivot\w*|id|file|segment|columns|now|today|age|ago|local\w+"
    r"|\w*current_\w+|\w+_timestamp|\w*random\w*|uuid\w*)\b"
)
"""Other requests, what a later ingest can rename, the clock, or chance."""


def _condition(text: str) -> str:
    """Exactly one expression, so that it cannot end the query and start another."""
    try:
        duckdb.SQLExpression(f"{text}\n")
        if len(duckdb.extract_statements(f"SELECT {verbatim(text)}")) == 1:
            return text
    except duckdb.Error as error:
        raise ValueError(f"not one SQL condition: {str(error).splitlines()[0]}") from None
    raise ValueError("not one SQL condition")


class SqlRule(Rule):
    summary = "A request meets a condition that the policy forbids"
    fix = "See the policy that defines this rule."
    needs = "the columns that its condition reads"
    splits_by_caller = False

    sql: Annotated[str, AfterValidator(_condition)]
    """Over the columns of `requests`. Where it is NULL, the request counts as unchecked."""
    message: str | None = None
    side: Party = "server"

    @property
    def title(self) -> str:
        return self.message or self.summary

    @property
    def party(self) -> Party:
        return self.side

    @property
    def can_be_saved(self) -> bool:
        return not _READS_MORE.search(self.sql)

    def named_routes(self) -> frozenset[str]:
        literals = (
            re.findall(r"'[^'#]*'", self.sql) if re.search(r"(?i)\broute\b", self.sql) else ()
        )
        return routes_in(literals)

    def check(self, view: View) -> Check:
        holds = verbatim(self.sql).cast("BOOLEAN").shared()
        read = [each for each in _MAY_BE_MASKED if re.search(rf"(?i)\b{each}\b", self.sql)]
        return Check(
            TRUE,
            holds.is_not_null(),
            [(holds, self.message or "the condition holds")],
            hidden=holds.is_not_true() & any_of(view[each].contains(MASK) for each in read),
        )
