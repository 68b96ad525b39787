"""`gateaudit audit`"""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from gateaudit.cli.choosing import CallerName
from gateaudit.cli.options import LogOptions, PolicyName, finish, with_shared_options
from gateaudit.cli.output import Verbose, emit, note, show, write
from gateaudit.core.errors import CLEAN, FINDINGS, NO_PROOF, InputError

if TYPE_CHECKING:
    from gateaudit.audit.run import Audit

AuditFormat = Literal["text", "json", "sarif", "junit", "markdown", "html"]


@with_shared_options
def audit(
    source: LogOptions,
    policy: PolicyName = "default",
    form: Annotated[
        AuditFormat | None, typer.Option("--format", help="The report's form. [default: text]")
    ] = None,
    output: Annotated[
        list[str] | None,
        typer.Option(
            "--output",
            "-o",
            metavar="[FORMAT=]FILE",
            help="Write a report; its ending tells the form. Repeatable.",
        ),
    ] = None,
    violations: Annotated[
        Path | None, typer.Option(metavar="F.csv", help="Write every hit.")
    ] = None,
    fail_on: Annotated[
        Literal["error", "warning", "info", "never"],
        typer.Option(help="The least severity that exits 1."),
    ] = "error",
    skip: Annotated[
        list[str] | None, typer.Option(metavar="RULE", help="Leave a rule out. Repeatable.")
    ] = None,
    min_coverage: Annotated[
        str | None,
        typer.Option(metavar="SHARE", help="What a rule must check to pass. [default: 90%]"),
    ] = None,
    baseline: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Fail only on findings not in it.")
    ] = None,
    write_baseline: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Save today's findings and gaps.")
    ] = None,
    accept_gaps: Annotated[
        bool, typer.Option("--accept-gaps", help="Replace a baseline although there are new gaps.")
    ] = False,
    only_new: Annotated[
        bool, typer.Option("--only-new", help="Report only what the store has not shown before.")
    ] = False,
    notify: Annotated[
        bool,
        typer.Option("--notify", help="Send what is new to the Apprise URLs in GATEAUDIT_NOTIFY."),
    ] = False,
    caller: CallerName = None,
    verbose: Verbose = False,
) -> None:
    """Check logs against a policy's rules.

    Example: gateaudit audit access.log --policy bcs --output report.sarif --output report.html
    """
    from gateaudit.audit.baseline import read_baseline
    from gateaudit.audit.loading import load_policy
    from gateaudit.audit.run import audit as run_audit
    from gateaudit.cli.destinations import check_writable, inputs_of
    from gateaudit.cli.reading import opened
    from gateaudit.core.units import share_option
    from gateaudit.reports.audit import audit_document
    from gateaudit.reports.audit_formats import render
    from gateaudit.reports.data import csv_text
    from gateaudit.reports.notification import recipients
    from gateaudit.reports.results.audit import AuditResult
    from gateaudit.reports.watching import remembering

    if accept_gaps and not write_baseline:
        raise InputError("--accept-gaps goes with --write-baseline")
    if caller is not None and write_baseline:
        raise InputError("a baseline is of all callers: leave --caller out")
    notified = recipients() if notify else []
    files, on_stdout = _destinations(output or [], form)
    loaded, coverage = (
        load_policy(policy, source.openapi),
        share_option(min_coverage, "--min-coverage"),
    )
    known = read_baseline(baseline) if baseline else None
    check_writable([*files, violations, write_baseline], inputs_of(source, loaded), source.store)
    # Only a new baseline may take the place of the old one.
    check_writable([*files, violations], [baseline] if baseline else [], source.store)
    with opened(source, [loaded], caller=caller) as (snapshot, workers):
        whole = run_audit(
            snapshot,
            loaded,
            skip=skip or (),
            fail_on=fail_on,
            min_coverage=coverage,
            baseline=known,
            workers=workers,
        )
        for each in whole.notes:
            note(each)
        with remembering(whole, only_new=only_new, recipients=notified, notify=note) as result:
            for path, own_form in files.items():
                write(path, render(result, own_form, verbose=verbose))
            if violations:
                write(violations, csv_text(result.violations()))
            is_saved = not write_baseline or _save_baseline(whole, write_baseline, accept_gaps)
            if on_stdout in ("text", "json", "markdown"):
                document = partial(audit_document, result, verbose=verbose)
                show(on_stdout, document, lambda: AuditResult.of(result))
            else:
                emit(render(result, on_stdout))
        if result.exit_code == CLEAN and not is_saved:
            raise typer.Exit(NO_PROOF)
        finish(result.problems, failed=result.exit_code == FINDINGS)


def _save_baseline(result: "Audit", path: Path, accept_gaps: bool) -> bool:
    """Returns whether it was written."""
    from gateaudit.audit.new_baseline import baseline_text, gaps_to_accept, reason_not_to_write
    from gateaudit.reports.document import counted

    gaps = gaps_to_accept(result)
    if reason := reason_not_to_write(result, path, [] if accept_gaps else gaps):
        note(f"{path} was not written, since this run proves too little: {reason}")
        return False
    write(path, baseline_text(result, gaps))
    accepted = f", which accepts {counted(len(gaps), 'gap')} in what was checked" if gaps else ""
    note(f"wrote {path}{accepted}; pass it as --baseline to fail only on what is new")
    return True


def _destinations(outputs: list[str], form: str | None) -> tuple[dict[Path, str], str]:
    """The form of each file, and that of stdout. `--format` is that of a lone file it suits."""
    from gateaudit.reports.audit_formats import ENDINGS, RENDERERS

    files = {}
    for each in outputs:
        named, _, rest = each.partition("=")
        by_ending = ENDINGS.get(Path(each).suffix.lower())
        if rest and named in RENDERERS:
            files[Path(rest)] = named
        elif form and len(outputs) == 1 and _suits(form, by_ending):
            return {Path(each): form}, "text"
        elif by_ending:
            files[Path(each)] = by_ending
        else:
            raise InputError(
                f"--output {each}: end it in {', '.join(ENDINGS)}, or write FORMAT={each}"
            )
    return files, form or "text"


def _suits(form: str, by_ending: str | None) -> bool:
    return by_ending in (None, "text", form) or (form, by_ending) == ("sarif", "json")
