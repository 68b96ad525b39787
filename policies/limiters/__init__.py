"""Real limiters as data: what `like` sets."""

from functools import cache
from pathlib import Path
from typing import Any

from gateaudit.core.errors import PolicyError
from gateaudit.core.yaml_document import Section, parse_yaml


class Profile(Section):
    sets: dict[str, Any]
    """Keys of a limit."""
    source: str
    """Where the vendor implements or documents them."""
    recording: str | None = None
    """The folder of `tests/cases/recordings` that proves them."""


@cache
def profiles() -> dict[str, Profile]:
    path = Path(__file__).parent / "profiles.yaml"
    content = parse_yaml(path.read_text("utf-8"), path.name, PolicyError).data
    return {name: Profile.model_validate(each) for name, each in content.items()}
