"""The dashboard's entry: `streamlit run dashboard/app.py`.

The server imports this file once, to get the app with its guard. Streamlit then runs the same
file as the script of every page view.
"""

import sys

import streamlit as st
from starlette.middleware import Middleware
from streamlit.runtime.scriptrunner import get_script_run_ctx

from gateaudit.core.errors import InputError
from gateaudit.dashboard import guard, shell
from gateaudit.dashboard.startup import Startup

if get_script_run_ctx(suppress_warning=True):
    shell.render()
else:
    hosts = Startup.current().allow_host
    try:
        guard.require_login_beyond_loopback(st.get_option("server.address"), hosts)
    except InputError as error:
        sys.exit(f"error: {error}")
    guard.forbid_address_lookups()
    app = st.App(__file__, middleware=[Middleware(guard.Guard, hosts=hosts)])
