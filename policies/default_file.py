"""The policy that applies when none is named."""

from pathlib import Path

DEFAULT_FILE = Path("gateaudit.yaml")


def default_policy() -> str:
    return str(DEFAULT_FILE) if DEFAULT_FILE.exists() else "default"
