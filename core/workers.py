"""Running the same functions on a Dask cluster that shares the store's file system."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar

from gateaudit.core.errors import InputError

Item = TypeVar("Item")
Output = TypeVar("Output")


class Workers:
    """Tasks write only new files under new names, so one that is run twice does no harm."""

    def __init__(self, client: Any) -> None:
        self._client = client

    def shares(self, items: Sequence[Item]) -> list[list[Item]]:
        """The items dealt out in runs, a few for each worker thread so that none sits idle."""
        count = min(len(items), 2 * max(sum(self._client.nthreads().values()), 1))
        bounds = [len(items) * share // count for share in range(count + 1)] if count else []
        return [list(items[start:end]) for start, end in itertools.pairwise(bounds)]

    def map(self, function: Callable[[Item], Output], items: Sequence[Item]) -> list[Output]:
        # Files change between runs, so Dask must not reuse the result of an equal call.
        futures = [self._client.submit(function, item, pure=False) for item in items]
        return list(self._client.gather(futures))


@contextmanager
def cluster(address: str) -> Iterator[Workers]:
    """`address` is a scheduler's, or `local` for worker processes on this machine's loopback."""
    try:
        import distributed
    except ImportError:
        raise InputError(
            '--cluster needs Dask: install gateaudit with the extra "cluster"'
        ) from None
    with ExitStack() as stack:
        target: Any = address
        if address == "local":
            local = distributed.LocalCluster(
                host="127.0.0.1", dashboard_address="127.0.0.1:0", threads_per_worker=1
            )
            target = stack.enter_context(local)
        try:
            client = stack.enter_context(distributed.Client(target, timeout=10))
        except (OSError, ValueError):
            raise InputError(f"no Dask scheduler answers at {address}") from None
        yield Workers(client)
