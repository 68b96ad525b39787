"""`gateaudit dashboard` and `gateaudit demo`"""

from typing import Annotated

import typer

from gateaudit.cli.options import (
    Narrowing,
    PolicyName,
    StoreFolder,
    with_shared_options,
)
from gateaudit.ingest.store.schema import DEFAULT_STORE
from gateaudit.reports.document import cell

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
    from gateaudit.dashboard.launch import serve
    from gateaudit.dashboard.settings import Settings
    from gateaudit.policies.loader import load_policy

    load_policy(policy)
    window = narrowing.window()
    since, until = (cell(each) if each else "" for each in (window.since, window.until))
    settings = Settings(str(store.absolute()), policy, since, until, tuple(allow_host or ()))
    serve(settings, port, address, browser=browser)


def demo(port: Port = 8501, browser: Browser = True) -> None:
    """Open the dashboard on a day of synthetic traffic for three APIs.

    Example: gateaudit demo
    """
    from gateaudit.dashboard.launch import serve
    from gateaudit.dashboard.settings import Settings

    serve(Settings(demo=True), port, browser=browser)
