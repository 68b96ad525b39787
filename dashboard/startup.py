"""How the dashboard was started: `streamlit run dashboard/app.py -- --store DIR --policy P`."""

import argparse
import os
import sys
from dataclasses import dataclass

from gateaudit.policies.default_file import default_policy
from gateaudit.store.schema import DEFAULT_STORE

PASSWORD_VARIABLE = "GATEAUDIT_PASSWORD"
_TEXTS = ("store", "policy", "openapi", "baseline", "since", "until", "timezone")


@dataclass(frozen=True)
class Startup:
    store: str = str(DEFAULT_STORE)
    policy: str = "default"
    openapi: str = ""
    baseline: str = ""
    since: str = ""
    until: str = ""
    timezone: str = ""
    allow_host: tuple[str, ...] = ()
    demo: bool = False

    @staticmethod
    def current() -> "Startup":
        parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
        usual = Startup(policy=default_policy())
        for name in _TEXTS:
            parser.add_argument(
                f"--{name}",
                default=os.environ.get(f"GATEAUDIT_{name.upper()}", getattr(usual, name)),
            )
        parser.add_argument("--allow-host", action="append", default=[])
        parser.add_argument("--demo", action="store_true")
        found = vars(parser.parse_known_args(sys.argv[1:])[0])
        found["allow_host"] = tuple(found["allow_host"])
        return Startup(**found)

    def arguments(self) -> list[str]:
        return [
            *(f"--{name}={getattr(self, name)}" for name in _TEXTS),
            *(f"--allow-host={each}" for each in self.allow_host),
            *["--demo"] * self.demo,
        ]
