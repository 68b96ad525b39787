"""Telling a gateway's config by its content, and reading it."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

from gateaudit.core.errors import PolicyError
from gateaudit.core.nginx_config import Read
from gateaudit.core.yaml_document import read_text
from gateaudit.policies.gateways.envoy.reading import import_envoy, is_envoy
from gateaudit.policies.gateways.haproxy.reading import import_haproxy
from gateaudit.policies.gateways.haproxy.sections import is_haproxy
from gateaudit.policies.gateways.imported import Imported
from gateaudit.policies.gateways.kong import import_kong, is_kong
from gateaudit.policies.gateways.nginx.reading import import_nginx, is_nginx
from gateaudit.policies.gateways.traefik.providers import is_toml, toml_document
from gateaudit.policies.gateways.traefik.reading import import_traefik, is_traefik
from gateaudit.policies.gateways.tree import Node, yaml_documents


class UnknownConfigError(PolicyError):
    """The file is no gateway's config."""


def import_config(
    paths: Sequence[Path],
    server: str | None = None,
    read: Read | None = None,
    *,
    searches: bool = True,
) -> Imported:
    """The first file tells the gateway. `server` is a name or a port, for a log of that alone.

    Without `searches`, no folder is searched for the files that a config includes.
    """
    reader = cache(read or (lambda path: read_text(path, PolicyError)))
    text = reader(paths[0])
    is_dump = "\n# configuration file " in text
    if is_nginx(text) and (is_dump or not _is_structured(text)):
        imported = import_nginx(paths, reader, server, searches)
    elif is_haproxy(text) and not _is_structured(text):
        imported = import_haproxy(paths, reader)
    else:
        imported = _import_structured(paths, reader, server)
    if server and imported.gateway not in ("nginx", "envoy"):
        raise PolicyError("--server chooses among the servers of nginx or the listeners of Envoy")
    imported.name_callers()
    return imported


def _is_structured(text: str) -> bool:
    """YAML and JSON may quote another gateway's config, and start with a key or a brace."""
    lines = (each.strip() for each in text.splitlines())
    first = next((each for each in lines if each and not each.startswith("#")), "")
    return first.startswith(("{", "---", "- ")) or first.split(" ")[0].endswith(":")


def _import_structured(paths: Sequence[Path], read: Read, server: str | None) -> Imported:
    documents: list[Node] = []
    kinds = "nginx, Envoy, Envoy's rate limit service, Kong, Traefik or HAProxy"
    unknown = UnknownConfigError(f"{paths[0]} is not a config of {kinds}")
    for path, text in ((each, read(each)) for each in paths):
        if not is_toml(text) and not _is_structured(text) and not documents:
            raise unknown
        documents += [toml_document(path, text)] if is_toml(text) else yaml_documents(path, text)
    if is_envoy(documents):
        import_envoy(documents, imported := Imported("envoy", list(paths)), server)
    elif is_traefik(documents):
        import_traefik(documents, imported := Imported("traefik", list(paths)), read)
    elif is_kong(documents):
        import_kong(documents, imported := Imported("kong", list(paths)))
    else:
        raise unknown
    return imported
