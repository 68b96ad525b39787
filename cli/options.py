"""The options that several commands share."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from gateaudit.cli.output import remind
from gateaudit.core.errors import CLEAN, FINDINGS, NO_PROOF
from gateaudit.policies.default_file import default_policy


def _complete_policy(incomplete: str) -> list[str]:
    from gateaudit.policies.loader import preset_names

    files = [str(each) for each in Path().glob("*.y*ml")]
    return [each for each in (*preset_names(), *files) if each.startswith(incomplete)]


def _was_given(context: typer.Context, name: str) -> bool:
    source = context.get_parameter_source(name)
    return source is not None and source.name != "DEFAULT"


def _or_the_default_file(context: typer.Context, name: str) -> str:
    return name if _was_given(context, "policy") else default_policy()


PolicyName = Annotated[
    str,
    typer.Option(
        "--policy",
        "-p",
        metavar="P",
        help="A preset, a policy or a gateway's config. [default: gateaudit.yaml, or else default]",
        show_default=False,
        callback=_or_the_default_file,
        autocompletion=_complete_policy,
    ),
]
StoreFolder = Annotated[Path, typer.Option("--store", metavar="DIR", help="The store's folder.")]
Server = Annotated[
    str | None,
    typer.Option(metavar="NAME|PORT", help="Only this nginx server, or this Envoy listener."),
]
Format = Annotated[
    Literal["text", "json", "markdown"], typer.Option("--format", help="The report's form.")
]
_WHEN = "2026-03-10T09:00, 09:00 on the log's last day, or an age such as 24h"


def _trace_queries(wanted: bool) -> None:
    if wanted:
        from gateaudit.cli.tracing import trace_queries

        trace_queries()


TraceSql = Annotated[
    bool,
    typer.Option(
        "--trace-sql", callback=_trace_queries, help="Print each query and its time to stderr."
    ),
]


@dataclass(frozen=True)
class Narrowing:
    since: Annotated[str | None, typer.Option(metavar="TIME", help=f"From {_WHEN}.")] = None
    until: Annotated[str | None, typer.Option(metavar="TIME", help="Up to, but not including.")] = (
        None
    )
    timezone: Annotated[
        str | None, typer.Option(metavar="ZONE", help="For times that state none. [default: UTC]")
    ] = None
    trace_sql: TraceSql = False


@dataclass(frozen=True)
class LogOptions(Narrowing):
    logs: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[LOG]...",
            help="Files, folders, globs, s3://, gs:// or az:// prefixes, or - for standard input.",
        ),
    ] = None
    store: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", help="The store to read, or to add LOG to. [default: .gateaudit]"
        ),
    ] = None
    log_format: Annotated[
        list[str] | None,
        typer.Option(
            metavar="FORMAT",
            help="A name, an nginx or Apache format string, a file, or auto. "
            "A mapping adjusts the one before it.",
        ),
    ] = None
    trusted_proxies: Annotated[
        int | None,
        typer.Option(
            min=0, max=100, help="Proxies in front of the gateway that set X-Forwarded-For."
        ),
    ] = None
    basic_user_is_name: Annotated[
        bool | None,
        typer.Option(
            "--basic-user-is-name/--basic-user-is-key",
            help="Whether Basic-auth users are shown. [default: key]",
            show_default=False,
        ),
    ] = None
    openapi: Annotated[
        str | None,
        typer.Option(metavar="F", help="The API's OpenAPI file, in place of the policy's."),
    ] = None
    cluster: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="A Dask scheduler, or `local`.")
    ] = None

    @property
    def files(self) -> list[str]:
        return self.logs or []


def with_shared_options(command: Callable[..., None]) -> Callable[..., None]:
    """Spreads the dataclass that is the command's first parameter into options of its own.

    Those that are not given come from the `logs` of the command's policy.
    """
    first, *own = inspect.signature(command).parameters.values()
    shared = dataclasses.fields(first.annotation)

    @functools.wraps(command)
    def spread(context: typer.Context, **values: Any) -> None:
        options = {each.name: values.pop(each.name) for each in shared}
        policy = values.get("policy") or default_policy()
        if policy != "default" and context.command.name != "init":
            from gateaudit.cli.defaults import with_log_defaults

            store = None if _was_given(context, "store") else values.get("store")
            options = with_log_defaults(options, policy, store)
        command(first.annotation(**options), **values)

    keyword = inspect.Parameter.KEYWORD_ONLY
    parameters = [inspect.Parameter("context", keyword, annotation=typer.Context)]
    parameters += [each.replace(kind=keyword) for each in own]
    parameters += [
        inspect.Parameter(e.name, keyword, default=e.default, annotation=e.type) for e in shared
    ]
    vars(spread)["__signature__"] = inspect.Signature(parameters)
    spread.__annotations__ = {each.name: each.annotation for each in parameters}
    return spread


def finish(problems: Sequence[str], *, failed: bool = False) -> None:
    """Says on stderr why there is no proof, since stdout may be going to a file."""
    if not failed:
        for each in problems:
            remind("no proof", each)
    raise typer.Exit(FINDINGS if failed else NO_PROOF if problems else CLEAN)
