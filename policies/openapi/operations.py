"""The operations of an OpenAPI 3 or Swagger 2 file, with what each promises."""

import hashlib
import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from gateaudit.core.errors import PolicyError
from gateaudit.policies.openapi.files import Files, Node, followed, is_true, listed
from gateaudit.policies.openapi.schemas import Schemas

ANY_METHOD = "ANY"
_METHODS = {
    **{each: each.upper() for each in ("get", "put", "post", "delete", "options", "head")},
    **{each: each.upper() for each in ("patch", "trace", "query")},
    "x-amazon-apigateway-any-method": ANY_METHOD,
}
_MOST_BASES = 50
_READ: dict[str, tuple["Api", list[tuple[int, ...]]]] = {}


@dataclass(frozen=True, order=True)
class Credential:
    place: Literal["authorization", "header", "query", "cookie", "unknown"]
    """`unknown` is one that no log shows, such as a client's certificate."""
    name: str = ""


@dataclass(frozen=True)
class Response:
    schemas: dict[str, Any]
    """By media type. None where it is listed without one."""
    required_headers: tuple[str, ...]


@dataclass(frozen=True)
class Operation:
    method: str
    routes: tuple[str, ...]
    """Its path after each of its servers' base paths."""
    operation_id: str | None
    deprecated: bool
    security: tuple[tuple[Credential, ...], ...]
    """A request needs all the credentials of any one entry. With no entry it needs none."""
    responses: dict[str, Response]

    @property
    def name(self) -> str:
        return f"{self.method} {self.routes[0]}"

    def response_to(self, status: int) -> Response | None:
        keys = (str(status), f"{status // 100}XX", "DEFAULT")
        return next(filter(None, map(self.responses.get, keys)), None)


class Api:
    def __init__(self, name: str, content: bytes | None = None) -> None:
        """Reads the file `name`, unless its `content` is given."""
        self.name, self._content = name, content
        files = Files(name, content)
        self._root = root = files.root if isinstance(files.root, dict) else {}
        version = str(root.get("openapi") or root.get("swagger") or "")
        if not re.match(r"[23](\.|$)", version):
            raise PolicyError(
                f"{name} is not an OpenAPI 3 or Swagger 2 file: it states no such version"
            )
        components = followed(root.get("components"))
        self._schemes = followed(
            components.get("securitySchemes") or root.get("securityDefinitions")
        )
        named = followed(components.get("schemas") or root.get("definitions"))
        heirs = [each for each in named.values() if isinstance(each, dict) and "allOf" in each]
        files.link(root.get("paths"), *self._schemes.values())
        # A discriminator stands for the schemas that extend its own, though it need not name them.
        if any(b"discriminator" in each for each in files.contents):
            files.link(*heirs)
        self.operations = list(self._operations())
        if not self.operations:
            raise PolicyError(f"{name} has no operations under `paths`")
        self.schemas = Schemas(heirs)
        self.files = tuple(files.paths)
        self.digest = hashlib.sha256(b"\0".join(files.contents)).hexdigest()

    def __reduce__(self) -> tuple[Any, ...]:
        return Api, (self.name, self._content)

    @cached_property
    def required_headers(self) -> list[str]:
        responses = (each for one in self.operations for each in one.responses.values())
        return sorted({name for each in responses for name in each.required_headers})

    @cached_property
    def credentials(self) -> list[Credential]:
        return sorted({c for one in self.operations for needed in one.security for c in needed})

    def _operations(self) -> Iterator[Operation]:
        for path, item in followed(self._root.get("paths")).items():
            item = {**followed(item), **(item if isinstance(item, dict) else {})}
            # Some files tell operations on one path apart by a query or a fragment.
            path = re.split("[?#]", str(path))[0]
            for key in (key for key in item if key in _METHODS and path.startswith("/")):
                own = followed(item[key])
                servers = own.get("servers") or item.get("servers") or self._root.get("servers")
                yield Operation(
                    _METHODS[key],
                    tuple(dict.fromkeys(base + path for base in self._bases(listed(servers)))),
                    str(own["operationId"]) if own.get("operationId") else None,
                    is_true(own.get("deprecated")),
                    self._security(listed(own.get("security", self._root.get("security")))),
                    {
                        str(status).upper(): _response(followed(each))
                        for status, each in followed(own.get("responses")).items()
                        if not str(status).startswith("x-")
                    },
                )

    def _bases(self, servers: list[Any]) -> Iterator[str]:
        urls = [url for each in servers for url in _urls_of(followed(each))]
        for url in urls or [str(self._root.get("basePath") or "")]:
            # A URL may lack its scheme, and then start with its host.
            has_host = "//" in url or re.match(r"[\w-]+(\.[\w-]+|:\d+)+(/|$)|localhost", url)
            path = re.sub(r"^(?:[^/]*//)?[^/]*", "", url) if has_host else url.removeprefix(".")
            yield f"/{path.strip('/')}".rstrip("/")

    def _security(self, requirements: list[Any]) -> tuple[tuple[Credential, ...], ...]:
        found = tuple(tuple(map(self._credential, followed(each))) for each in requirements)
        return found if all(found) else ()

    def _credential(self, name: str) -> Credential:
        scheme = followed(self._schemes.get(name))
        kind, place, key = (str(scheme.get(each, "")) for each in ("type", "in", "name"))
        is_in_header = kind.lower() == "apikey" and place == "header"
        if kind.lower() in ("http", "basic", "oauth2", "openidconnect") or (
            is_in_header and key.lower() == "authorization"
        ):
            return Credential("authorization")
        if is_in_header:
            return Credential("header", key)
        if place in ("query", "cookie"):
            return Credential("query" if place == "query" else "cookie", key)
        return Credential("unknown")


def api_in_file(name: str) -> Api:
    """A large file takes seconds, so it is read again only if it or one of its parts changed."""
    if "://" in name:
        raise PolicyError("nothing is fetched from the network: give a local copy of the file")
    if (known := _READ.get(name)) and known[1] == _states(known[0].files):
        return known[0]
    api = Api(name)
    _READ.clear()
    _READ[name] = api, _states(api.files)
    return api


def _states(files: Iterable[str]) -> list[tuple[int, ...]]:
    found = (Path(each).stat() for each in files if Path(each).exists())
    return [(each.st_ino, each.st_size, each.st_ctime_ns) for each in found]


def _urls_of(server: Node) -> Iterator[str]:
    """With each variable given its default, and then its other values."""
    pieces = re.split(r"\{([^}]*)\}", str(server.get("url", "")))
    variables = followed(server.get("variables"))

    def values(position: int, piece: str) -> list[str]:
        if position % 2 == 0:
            return [piece]
        own = followed(variables.get(piece))
        stated = [own["default"]] if "default" in own else []
        return [str(each) for each in (*stated, *listed(own.get("enum")))] or [f"{{{piece}}}"]

    choices = itertools.product(*itertools.starmap(values, enumerate(pieces)))
    return map("".join, itertools.islice(choices, _MOST_BASES))


def _response(response: Node) -> Response:
    content = followed(response.get("content"))
    schemas = {
        str(media).split(";")[0].strip().lower(): followed(each).get("schema")
        for media, each in content.items()
    }
    if "schema" in response:
        # Swagger 2 has one schema for whatever the operation produces.
        schemas = {"*/*": response["schema"]}
    required = (
        str(name)
        for name, each in followed(response.get("headers")).items()
        if is_true(followed(each).get("required")) and str(name).lower() != "content-type"
    )
    return Response(schemas, tuple(required))
