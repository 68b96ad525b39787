"""`gateaudit rules` and `gateaudit formats`"""

from typing import Annotated

import typer

from gateaudit.cli.options import Format
from gateaudit.cli.output import show


def rules(
    rule: Annotated[
        str | None, typer.Argument(metavar="[ID]", help="Show one rule, with examples.")
    ] = None,
    form: Format = "text",
) -> None:
    """List the audit's rules.

    Example: gateaudit rules leak.field
    """
    from gateaudit.reports.catalogue import rule_document, rules_document
    from gateaudit.reports.results.catalogue import RuleCatalogue

    catalogue = RuleCatalogue.of(rule)
    show(
        form,
        lambda: rule_document(catalogue.rules[0]) if rule else rules_document(catalogue),
        lambda: catalogue,
    )


def formats(
    name: Annotated[
        str | None, typer.Argument(metavar="[NAME]", help="Show one format's fields.")
    ] = None,
    form: Format = "text",
) -> None:
    """List the log formats that are detected.

    Example: gateaudit formats native
    """
    from gateaudit.reports.catalogue import format_document, formats_document
    from gateaudit.reports.results.catalogue import FormatCatalogue

    catalogue = FormatCatalogue.of(name)
    show(
        form,
        lambda: format_document(catalogue) if name else formats_document(catalogue),
        lambda: catalogue,
    )
