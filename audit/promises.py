"""What an API was seen to keep to, for a later run to hold it to."""

from pydantic import BaseModel, ConfigDict


class _Promise(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class KeptField(_Promise):
    endpoint: str
    field: str
    parent: str
    kind: str | None
    """None if it was only ever null."""
    optional: bool


class KeptRoute(_Promise):
    method: str | None
    route: str


class KeptCode(_Promise):
    version: int
    error_code: str
    status: int


class Promises(_Promise):
    fields: tuple[KeptField, ...] = ()
    routes: tuple[KeptRoute, ...] = ()
    codes: tuple[KeptCode, ...] = ()

    def __or__(self, other: "Promises") -> "Promises":
        merged = {name: dict.fromkeys((*own, *getattr(other, name))) for name, own in self}
        return Promises.model_validate({name: tuple(each) for name, each in merged.items()})
