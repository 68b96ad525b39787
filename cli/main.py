"""The `gateaudit` command, and the one place where failures become exit codes."""

import gc
import os
import re
import signal
import sys
import traceback
from pathlib import Path
from typing import Annotated

import typer

from gateaudit.cli import (
    audit,
    catalogue,
    dashboard,
    diff,
    history,
    infer,
    ingest,
    init,
    maintenance,
    policy,
    query,
    recommend,
    simulate,
    summary,
    sweep,
    usage,
    why,
)
from gateaudit.cli.options import TraceSql
from gateaudit.cli.output import note
from gateaudit.cli.tuning import tune_for_one_run
from gateaudit.core.errors import COULD_NOT_RUN, GateauditError

INTERRUPTED = 130
_OWN_OPTIONS = ("-h", "--help", "--version", "--install-completion", "--show-completion")
_SERVERS = ("dashboard", "demo")

app = typer.Typer(
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for command in (
    dashboard.demo,
    init.init,
    summary.summary,
    usage.usage,
    why.why,
    diff.diff,
    audit.audit,
    history.history,
    ingest.ingest,
    simulate.simulate,
    sweep.sweep,
    recommend.recommend,
    infer.infer,
    query.query,
    maintenance.export,
    maintenance.prune,
    catalogue.rules,
    catalogue.formats,
    dashboard.dashboard,
):
    app.command()(command)
app.add_typer(policy.app, name="policy")


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"gateaudit {version('gateaudit')}")
        raise typer.Exit


@app.callback()
def _root(
    context: typer.Context,
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
    trace_sql: TraceSql = False,
) -> None:
    """Audit API gateway logs: replay rate limits, find leaks and broken promises.

    Start with `gateaudit LOG`, which shows what is in a log.

    Exit codes: 0 clean, 1 findings or over budget, 2 could not run, 3 no findings but no proof.
    """
    owns_the_process = context.obj
    if owns_the_process and context.invoked_subcommand not in _SERVERS:
        tune_for_one_run()


def main() -> None:
    # Unwinding, as on Ctrl-C, removes the temporary store.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    code = run(sys.argv[1:], owns_the_process=True)
    # Otherwise Python would search every object for cycles once more as it exits.
    gc.freeze()
    sys.exit(code)


def run(arguments: list[str], *, owns_the_process: bool = False) -> int:
    try:
        app(_with_a_command(arguments), prog_name="gateaudit", obj=owns_the_process)
    except SystemExit as end:
        if isinstance(end.code, str):
            raise
        return end.code or 0
    except GateauditError as error:
        note(f"error: {error}")
        return COULD_NOT_RUN
    except KeyboardInterrupt:
        return INTERRUPTED
    except Exception as error:
        if os.environ.get("GATEAUDIT_DEBUG"):
            raise
        return _report_unexpected(error)
    return 0


def _with_a_command(arguments: list[str]) -> list[str]:
    """`gateaudit LOG` is `summary`. A word that is no path stays a misspelt command."""
    first = next((each for each in arguments if each != "--trace-sql"), "")
    names = [each.callback.__name__ for each in app.registered_commands if each.callback]
    if first in (*names, "policy", *_OWN_OPTIONS):
        return arguments
    is_for_summary = re.search(r"^-|[./\\*?]", first) or os.path.lexists(first)
    return ["summary", *arguments] if is_for_summary else arguments


def _report_unexpected(error: Exception) -> int:
    """Leaves out the error's own message, which may quote a log."""
    if (
        isinstance(error.__cause__ or error.__context__, KeyboardInterrupt)
        or "Interrupt" in type(error).__name__
    ):
        return INTERRUPTED
    if isinstance(error, OSError) and error.strerror:
        note(f"error: {': '.join(map(str, filter(None, (error.filename, error.strerror))))}")
    elif isinstance(error, MemoryError) or "OutOfMemory" in type(error).__name__:
        note("error: out of memory or temporary space; see GATEAUDIT_MEMORY in the manual")
    else:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        place = f"{Path(frame.filename).name}:{frame.lineno}"
        note(f"error: a fault in gateaudit ({type(error).__name__} at {place}); please report it")
    return COULD_NOT_RUN
