"""Grouping rows before a long computation, so that it is done once for each kind of row."""

from collections.abc import Collection, Mapping
from functools import cache

from gateaudit.core.sql.expressions import LAMBDA_PARAMETERS, Sql, column, identifier
from gateaudit.core.sql.select import select


def select_by_kind(
    outputs: Mapping[str, Sql], source: object, narrow: Collection[str], latest: str
) -> str:
    """The outputs for each kind of row, with its `count` and the largest value of `latest`.

    `narrow` are the columns with few values. Of the others, only the answers to the outputs'
    questions tell kinds apart.
    """

    @cache
    def tests_in(expression: Sql) -> tuple[Sql, ...] | None:
        """The conditions through which it reads the other columns, or None if it needs a value."""
        if expression.columns.issubset(narrow):
            return ()
        can_be_asked = expression.is_condition and not expression.columns & LAMBDA_PARAMETERS
        inner = [tests_in(each) for each in expression.parts if isinstance(each, Sql)]
        if not inner or None in inner:
            return (expression,) if can_be_asked else None
        tests = tuple(dict.fromkeys(test for each in inner for test in each or ()))
        # One answer is cheaper to group by than several.
        is_one = can_be_asked and tests[1:] and expression.columns.isdisjoint(narrow)
        return (expression,) if is_one else tests

    asked = [test for each in outputs.values() for test in tests_in(each) or ()]
    asked += [each for each in outputs.values() if tests_in(each) is None]
    names: dict[str, str] = {}
    given: dict[Sql | str, Sql] = {
        each: column(names.setdefault(select({"": each}, ""), f"_answer{len(names)}"))
        for each in dict.fromkeys(asked)
    }
    read = {name for each in outputs.values() for name in each.columns if name in narrow}
    keys = {name: column(name) for name in sorted(read)} | {given[e].name: e for e in asked}
    kinds = f"""(
        SELECT * EXCLUDE ({identifier(latest)}), count(*) AS count,
            max({identifier(latest)}) AS {identifier(latest)}
        FROM ({select(keys | {latest: column(latest)}, source)}) GROUP BY ALL
    )"""
    totals = {name: column(name) for name in ("count", latest)}
    return select({**outputs, **totals}, kinds, given=given)
