"""Starting the server from `gateaudit dashboard`."""

import socket
import sys
import tempfile
import threading
import tomllib
import webbrowser
from pathlib import Path

from streamlit.web import cli

from gateaudit.core.errors import InputError
from gateaudit.dashboard.guard import require_login_beyond_loopback
from gateaudit.dashboard.startup import Startup

_FOLDER = Path(__file__).parent
_BROWSER_DELAY_S = 2


def serve(startup: Startup, port: int, address: str = "127.0.0.1", *, browser: bool) -> None:
    require_login_beyond_loopback(address, startup.allow_host)
    try:
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        socket.create_server((address, port), family=family).close()
    except OSError as failure:
        raise InputError(
            f"cannot listen on {address}:{port}: {failure.strerror}; try --port"
        ) from None
    # As flags, the options also outrank any STREAMLIT_* variable.
    options = tomllib.loads((_FOLDER / ".streamlit" / "config.toml").read_text("utf-8"))
    options["server"] |= {"address": address, "port": port}
    flags = [
        f"--{section}.{key}={value}"
        for section in ("server", "browser", "client")
        for key, value in options[section].items()
    ]
    if browser and sys.stdout.isatty():
        threading.Timer(_BROWSER_DELAY_S, webbrowser.open, [f"http://127.0.0.1:{port}"]).start()
    # The command ends without running finalizers, which would leave the samples' stores behind.
    with tempfile.TemporaryDirectory(prefix="gateaudit-dashboard-") as tempfile.tempdir:
        arguments = ["run", str(_FOLDER / "app.py"), *flags, "--", *startup.arguments()]
        cli.main(arguments, standalone_mode=False)
