"""`gateaudit dashboard` and `gateaudit demo`"""

import tempfile
from pathlib import Path
from typing import Annotated

import typer

from gateaudit.cli.options import Narrowing, PolicyName, StoreFolder, with_shared_options
from gateaudit.store.schema import DEFAULT_STORE

Port = Annotated[int, typer.Option(min=1, max=65535, help="The port to listen on.")]
Browser = Annotated[bool, typer.Option(help="Open a browser, if this is a terminal.")]


@with_shared_options
def dashboard(
    narrowing: Narrowing,
    store: StoreFolder = DEFAULT_STORE,
    policy: PolicyName = "default",
    openapi: Annotated[
        str | None,
        typer.Option(metavar="F", help="The API's OpenAPI file, in place of the policy's."),
    ] = None,
    baseline: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Its findings count as known.")
    ] = None,
    port: Port = 8501,
    address: Annotated[
        str, typer.Option(help="Any other than loopback needs a login.")
    ] = "127.0.0.1",
    allow_host: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="A host name that viewers use. Needs a login."),
    ] = None,
    browser: Browser = True,
) -> None:
    """Serve the dashboard on a store.

    Example: gateaudit dashboard --store .gateaudit --policy bcs --port 8501
    """
    from gateaudit.audit.baseline import read_baseline
    from gateaudit.audit.loading import load_policy
    from gateaudit.cli.reading import range_of
    from gateaudit.dashboard.launch import serve
    from gateaudit.dashboard.startup import Startup

    load_policy(policy, openapi)
    if baseline:
        read_baseline(baseline)
    time_range = range_of(narrowing)
    startup = Startup(
        store=str(store.absolute()),
        policy=policy,
        openapi=openapi or "",
        baseline=str(baseline or ""),
        # A time of day stays as it was typed, since the store's last day may be yet to come.
        since=time_range.since.isoformat() if time_range.since else narrowing.since or "",
        until=time_range.until.isoformat() if time_range.until else narrowing.until or "",
        timezone=narrowing.timezone or "",
        allow_host=tuple(allow_host or ()),
    )
    serve(startup, port, address, browser=browser)


def demo(port: Port = 8501, browser: Browser = True) -> None:
    """Open the dashboard on a day of synthetic traffic for three APIs.

    Example: gateaudit demo
    """
    from gateaudit.dashboard.launch import serve
    from gateaudit.dashboard.startup import Startup

    # What is uploaded to a demo must not end up in a store of the working folder.
    with tempfile.TemporaryDirectory(prefix="gateaudit-demo-") as store:
        serve(Startup(store, demo=True), port, browser=browser)
