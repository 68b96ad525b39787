"""The policies and OpenAPI files that a viewer can choose. No URL can name any other file."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import streamlit as st

from gateaudit.audit.baseline import Baseline, read_baseline
from gateaudit.audit.loading import load_policy
from gateaudit.core.errors import InputError
from gateaudit.dashboard import address
from gateaudit.dashboard.startup import Startup
from gateaudit.policies.loader import preset_names
from gateaudit.policies.model import Policy
from gateaudit.policies.openapi.operations import Api, api_in_file
from gateaudit.reports.questions.gateway import Config

_MOST_UPLOADS = 20


@dataclass(frozen=True)
class UploadedConfig:
    config: Config
    policy: Policy


@st.cache_resource
def _uploads() -> dict[str, UploadedConfig | Api]:
    """For all viewers. A gateway's config may hold secrets, so none is written to disk."""
    return {}


def keep(upload: UploadedConfig | Api, contents: Iterable[bytes]) -> str:
    """Returns what stands for it in a URL."""
    key, uploads = f"upload-{hashlib.sha256(b'/'.join(contents)).hexdigest()[:12]}", _uploads()
    uploads.pop(key, None)
    uploads[key] = upload
    for old in list(uploads)[:-_MOST_UPLOADS]:
        uploads.pop(old, None)
    return key


def configs() -> dict[str, UploadedConfig]:
    """The latest last."""
    return {key: e for key, e in list(_uploads().items()) if isinstance(e, UploadedConfig)}


def apis() -> dict[str, Api]:
    return {key: each for key, each in list(_uploads().items()) if isinstance(each, Api)}


def policy_names(usual: str) -> dict[str, str]:
    """By what stands for each in a URL."""
    own = {name: name for name in (usual, *preset_names())}
    return own | {key: each.policy.name for key, each in configs().items()}


def stamp(*files: str | Path) -> tuple[tuple[int, int] | None, ...]:
    """Changes when one of the files does."""
    found = (each.stat() if each.exists() else None for each in map(Path, files))
    return tuple(each and (each.st_ino, each.st_mtime_ns) for each in found)


class _Loaded:
    def __init__(self, name: str, openapi: str) -> None:
        self.policy = load_policy(name, openapi or None)
        self._stamp = stamp(*self.policy.files)

    def is_current(self) -> bool:
        return self._stamp == stamp(*self.policy.files)


@st.cache_resource(show_spinner=False, validate=_Loaded.is_current)
def _loaded(name: str, openapi: str, folder: Path) -> _Loaded:
    return _Loaded(name, openapi)


def started_policy(startup: Startup) -> Policy:
    return _loaded(startup.policy, startup.openapi, Path.cwd()).policy


def chosen_policy(startup: Startup, sample: str) -> Policy:
    """The options that the dashboard was started with are about its own logs, not a sample's."""
    usual, openapi = sample or startup.policy, "" if sample else startup.openapi
    name, api = address.get("policy", usual), address.get("openapi")
    if name not in policy_names(usual) or (api and api not in apis()):
        raise InputError(
            "this link names a policy or an OpenAPI file that is not here. "
            "Uploaded ones last only until the dashboard stops"
        )
    if upload := configs().get(name):
        policy = upload.policy.with_api(api_in_file(openapi)) if openapi else upload.policy
    else:
        policy = _loaded(name, openapi, Path.cwd()).policy
    return policy.with_api(apis()[api]) if api else policy


@st.cache_resource(max_entries=1, show_spinner=False)
def _baseline(file: str, version: object) -> Baseline:
    return read_baseline(Path(file))


def baseline_of(startup: Startup) -> Baseline:
    return _baseline(startup.baseline, stamp(startup.baseline)) if startup.baseline else Baseline()
