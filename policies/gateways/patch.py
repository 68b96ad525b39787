"""Edits as a diff that `patch -p1` applies in the config's folder."""

import codecs
import difflib
import os
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from gateaudit.core.errors import PolicyError
from gateaudit.core.yaml_document import read_text
from gateaudit.policies.gateways.export import applied
from gateaudit.policies.gateways.imported import Edit


def exact_text(path: Path, content: bytes | None = None) -> str:
    """Unlike in `read_text`, a byte that is no UTF-8 survives, as the diff's context must."""
    if content is None:
        read_text(path, PolicyError)
        content = path.read_bytes()
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise PolicyError(f"{path} is UTF-16, which no gateway reads: save it as UTF-8")
    return content.decode("utf-8-sig", "surrogateescape")


def diff_of(
    edits: Sequence[Edit], folder: Path, read: Callable[[Path], bytes] = Path.read_bytes
) -> bytes:
    files: dict[Path, list[Edit]] = {}
    for edit in edits:
        # `patch` follows no link, such as those of sites-enabled.
        real = edit.file.resolve()
        files.setdefault(real, []).append(edit._replace(file=real))
    lines = (
        line
        for path, own in files.items()
        for line in _lines(path, read(path), own, folder.resolve())
    )
    return "".join(lines).encode(errors="surrogateescape")


def _lines(path: Path, content: bytes, edits: Sequence[Edit], folder: Path) -> Iterator[str]:
    if not path.is_relative_to(folder):
        raise PolicyError(
            f"cannot export: {path} would change, but lies outside {folder}; "
            "give the config of a folder that holds them all"
        )
    mark, old = "\ufeff" * content.startswith(codecs.BOM_UTF8), exact_text(path, content)
    before, after = (re.findall(r"[^\n]*\n|[^\n]+", mark + e) for e in (old, applied(old, edits)))
    # A tab tells `patch` where a name with spaces ends.
    name = Path(os.path.relpath(path, folder)).as_posix()
    name += "\t" * (" " in name)
    for line in difflib.unified_diff(before, after, f"a/{name}", f"b/{name}"):
        yield line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n"
