"""A gateway's config as a policy, and a candidate as a change to that config."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from gateaudit.audit.loading import VOCABULARY, parse_policy
from gateaudit.core.errors import InputError, PolicyError
from gateaudit.core.yaml_document import MAX_BYTES, parse_yaml, read_text
from gateaudit.ingest.formats.definition import built_in
from gateaudit.policies.gateways.export import edits_for
from gateaudit.policies.gateways.imported import Imported
from gateaudit.policies.gateways.patch import diff_of, exact_text
from gateaudit.policies.gateways.registry import import_config
from gateaudit.policies.gateways.writing import notes_of, policy_text
from gateaudit.policies.model import Policy


@dataclass(frozen=True)
class Config:
    paths: tuple[Path, ...]
    uploaded: Mapping[Path, bytes] | None = None
    """With these, which may come from anyone, no file is read or looked for."""

    @staticmethod
    def of_upload(contents: Mapping[str, bytes]) -> "Config":
        uploaded = {Path(Path(name).name or "config"): each for name, each in contents.items()}
        for path in (path for path, each in uploaded.items() if len(each) > MAX_BYTES):
            raise PolicyError(f"{path} is larger than the limit of {MAX_BYTES >> 20} MiB")
        return Config(tuple(uploaded), uploaded)

    @property
    def name(self) -> str:
        return self.paths[0].name

    def _content(self, path: Path) -> bytes:
        if self.uploaded is None:
            return path.read_bytes()
        if (found := self.uploaded.get(Path(path.name))) is None:
            raise PolicyError(f"{path.name} is not part of the upload")
        return found

    def _text(self, path: Path) -> str:
        return exact_text(path, None if self.uploaded is None else self._content(path))

    def imported(self) -> Imported:
        return import_config(self.paths, None, self._text, searches=self.uploaded is None)

    def policy(self) -> Policy:
        imported = self.imported()
        policy = parse_policy(policy_text(imported), self.name)
        formats = tuple(filter(names_no_file, policy.logs.format))
        return policy.with_limits(
            *policy.limits,
            name=f"{self.name} (uploaded)",
            logs=policy.logs.model_copy(update={"paths": (), "format": formats}),
            files=(),
            notes=tuple(notes_of(imported)),
            left_out=tuple(f"{e.file}:{e.line}" for e in imported.notes if e.loses_a_limit),
        )

    def diff_for(self, candidate: Policy) -> tuple[bytes, list[str]]:
        """What `policy export` prints, and its notes."""
        edits, notes = edits_for(candidate, self.imported(), VOCABULARY.algorithms, self._text)
        return diff_of(edits, self.paths[0].parent, self._content), notes


def names_no_file(log_format: str) -> bool:
    """A format may also be a file's path, or a mapping whose `format` is one."""
    with suppress(InputError):
        if isinstance(mapping := parse_yaml(log_format, "format", InputError).data, dict):
            return mapping.get("format") in (None, *built_in())
    has_variables = bool(re.search("[$%]", log_format))
    return log_format in built_in() or (has_variables and not os.path.isfile(log_format))  # noqa: PTH113  It may be long.


def config_behind(policy: Policy) -> Config | None:
    """The one that a policy on disk is or extends, or that it was imported from, if beside it."""
    for file in map(Path, policy.files if policy.gateway else ()):
        with suppress(PolicyError):
            origin = re.match(r"# Imported from (.+)\.\n", read_text(file, PolicyError))
            config = Config((file.parent / origin[1] if origin else file,))
            config.imported()
            return config
    return None
