"""From the shared options to an open snapshot. Commands import this only when they run."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext

from gateaudit.audit.choosing import of_caller
from gateaudit.audit.opening import open_snapshot
from gateaudit.cli.choosing import caller_given
from gateaudit.cli.options import LogOptions, Narrowing
from gateaudit.cli.output import note
from gateaudit.cli.progress import progress_bar
from gateaudit.core.errors import InputError
from gateaudit.core.times import TimeRange, parse_range
from gateaudit.core.workers import Workers, cluster
from gateaudit.policies.model import Policy
from gateaudit.store.health import health_of
from gateaudit.store.plan import ReadOptions
from gateaudit.store.snapshot import Snapshot


def range_of(options: Narrowing) -> TimeRange:
    return parse_range(options.since, options.until, options.timezone)


def read_options(source: LogOptions) -> ReadOptions:
    formats = tuple(source.log_format or ()) or None
    return ReadOptions(formats, source.timezone, source.trusted_proxies, source.basic_user_is_name)


def workers_of(source: LogOptions) -> AbstractContextManager[Workers | None]:
    return cluster(source.cluster) if source.cluster else nullcontext()


@contextmanager
def opened(
    source: LogOptions,
    policies: Sequence[Policy],
    *,
    limits_only: bool = False,
    caller: str | None = None,
    held_notes: list[str] | None = None,
) -> Iterator[tuple[Snapshot, Workers | None]]:
    """`caller` is a name under the first of the policies.

    With `held_notes` nothing is printed, so that another log can be read meanwhile.
    """
    notify = note if held_notes is None else held_notes.append
    if source.cluster not in (None, "local") and source.logs and not source.store:
        raise InputError("--cluster needs a --store that every worker can reach")
    time_range, caller = range_of(source), caller_given(caller, source.files)
    with workers_of(source) as workers, ExitStack() as stack:
        with progress_bar(source.files if held_notes is None else []) as progress:
            opening = open_snapshot(
                source.files,
                source.store,
                policies=policies,
                options=read_options(source),
                time_range=time_range,
                limits_only=limits_only,
                progress=progress,
                notify=notify,
                workers=workers,
            )
            snapshot = stack.enter_context(opening)
        for each in health_of(snapshot).notes:
            notify(each)
        yield of_caller(snapshot, policies[0], caller), workers
