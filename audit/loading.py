"""Loading a policy with every algorithm and kind of rule that gateaudit has."""

from functools import cache
from pathlib import Path

from gateaudit.audit.rules.registry import KINDS
from gateaudit.policies import loader
from gateaudit.policies.model import Policy
from gateaudit.policies.openapi.operations import Api, api_in_file
from gateaudit.replay.algorithms.registry import ALGORITHMS

VOCABULARY = loader.Vocabulary(ALGORITHMS, KINDS)


def load_policy(name: str | Path = loader.DEFAULT, openapi: str | Path | None = None) -> Policy:
    """A preset by its name, a policy's file, or a gateway's config.

    `openapi` is a file that takes the place of the one that the policy names.
    """
    api = None if openapi is None else api_in_file(str(openapi))
    if str(name) in loader.preset_names():
        return _preset(str(name)).with_api(api) if api else _preset(str(name))
    return loader.policy_from_file(name, VOCABULARY, api)


def parse_policy(text: str, name: str = "policy", api: Api | None = None) -> Policy:
    """From text that may come from anyone: it can extend presets, but reaches no file."""
    return loader.policy_from_text(text, name, VOCABULARY, api)


@cache
def _preset(name: str) -> Policy:
    return loader.policy_from_preset(name, VOCABULARY)


def presets() -> list[Policy]:
    return list(map(_preset, loader.preset_names()))
