"""A real nginx on loopback, run on a config in the working folder."""

import http.client
import signal
import subprocess
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from tests.helpers import is_listening, wait_for

MAIN = "daemon off; pid nginx.pid; error_log error.txt notice; events {}"
TEMPORARY = " ".join(
    f"{each}_temp_path .;" for each in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
)
# Nothing listens there, so a request that the limits admit gets its 502 at once.
PASS = "proxy_pass http://unix:absent.sock;"


class Request(NamedTuple):
    target: str
    method: str = "GET"
    headers: dict = {}
    address: str = "127.0.0.1"


def command(program):
    return [program, "-p", Path.cwd(), "-e", "error.txt", "-c", Path("nginx.conf").resolve()]


@contextmanager
def running(program, port):
    with subprocess.Popen(command(program), stderr=subprocess.DEVNULL) as server:
        try:
            wait_for(lambda: is_listening(port) or server.poll() is not None)
            assert server.poll() is None, Path("error.txt").read_text()
            yield server
        finally:
            server.send_signal(signal.SIGQUIT)  # finishes, and logs, what is in flight


def send(port, request):
    source = (request.address, 0)
    connection = http.client.HTTPConnection("127.0.0.1", port, 30, source)
    connection.request(request.method, request.target, headers=request.headers)
    response = connection.getresponse()
    response.read()
    connection.close()
    return response.status
