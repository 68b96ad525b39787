"""`gateaudit dashboard` and `gateaudit demo`"""

from typing import Annotated

import typer

from gateaudit.cli.options import Narrowing, PolicyName, StoreFolder, with_shared_options
from gateaudit.reports.document import cell
from gateaudit.store.schema import DEFAULT_STORE

Port = Annotated[int, typer.Option(min=1, max=65535, help="The port to listen on.")]
Browser = Annotated[bool, typer.Option(help="Open a browser, if this is a terminal.")]


@with_shared_options
def dashboard(
    narrowing: Narrowing,
    store: StoreFolder = DEFAULT_STORE,
    policy: PolicyName = "default",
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
    from gateaudit.audit.loading import load_policy
    from gateaudit.cli.reading import range_of
    from gateaudit.dashboard.launch import serve
    from gateaudit.dashboard.startup import Startup

    load_policy(policy)
    time_range = range_of(narrowing)
    # A time of day stays as it was typed, since the store's last day may be yet to come.
    since = cell(time_range.since) if time_range.since else narrowing.since or ""
    until = cell(time_range.until) if time_range.until else narrowing.until or ""
    startup = Startup(str(store.absolute()), policy, since, until, tuple(allow_host or ()))
    serve(startup, port, address, browser=browser)


def demo(port: Port = 8501, browser: Browser = True) -> None:
    """Open the dashboard on a day of synthetic traffic for three APIs.

    Example: gateaudit demo
    """
    from gateaudit.dashboard.launch import serve
    from gateaudit.dashboard.startup import Startup

    serve(Startup(demo=True), port, browser=browser)
