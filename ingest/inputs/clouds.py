"""Connecting to S3, Google Cloud Storage and Azure with each one's usual settings."""

import os
import re
from collections.abc import Callable
from datetime import timedelta
from functools import lru_cache
from typing import Any
from urllib.parse import urlsplit

from gateaudit.core.errors import InputError

_GIVE_UP_S = 30
# The libraries' messages can quote a request, whose URL or headers hold a credential.
_CAUSES = {
    r"SIGNATURE|INVALID_ACCESS_KEY|InvalidAccessKey|Expired|UNAUTHENTICATED|AuthenticationFailed": (
        "the credentials were not accepted"
    ),
    r"ACCESS_DENIED|PERMISSION_DENIED|Authorization|\b40[13]\b": "access is denied",
    r"NO_SUCH_BUCKET|ContainerNotFound": "there is no such bucket",
    r"does not exist|NOT_FOUND|NO_SUCH_KEY|NotFound|\b404\b": "it is not there any more",
    r"InvalidObjectState|BlobArchived": "it is archived, and must be restored first",
    r"(?i)credential|token": "no usable credentials were found",
    r"NETWORK_CONNECTION|UNAVAILABLE|(?i:curl|connect|timeout)": "the connection failed",
}


def cause_of(failure: Exception) -> str:
    # The message starts with the object's name in quotes, which could be any of these words.
    text = re.sub(r"'[^']*'", "", str(failure))
    known = (cause for pattern, cause in _CAUSES.items() if re.search(pattern, text))
    return next(known, "the storage service answered with an error")


def connect(scheme: str, bucket: str) -> Any:
    """A `pyarrow.fs.FileSystem`. It is kept for as long as the settings stay the same."""
    settings = ("AWS_", "GOOGLE_", "STORAGE_EMULATOR", "AZURE_")
    return _connect(
        scheme, bucket, frozenset(e for e in os.environ.items() if e[0].startswith(settings))
    )


@lru_cache(maxsize=16)
def _connect(scheme: str, bucket: str, settings: frozenset[tuple[str, str]]) -> Any:
    # Importing the clouds' libraries would slow every run on local files.
    from pyarrow import fs

    return SCHEMES[scheme](fs, bucket)


def _setting(*names: str) -> str | None:
    return next(filter(None, map(os.environ.get, names)), None)


def _s3(fs: Any, bucket: str) -> Any:
    endpoint = _setting("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL")
    return fs.S3FileSystem(
        endpoint_override=endpoint,
        region=_setting("AWS_REGION", "AWS_DEFAULT_REGION")
        if endpoint
        else fs.resolve_s3_region(bucket),
        request_timeout=_GIVE_UP_S,
    )


def _google(fs: Any, bucket: str) -> Any:
    patience = timedelta(seconds=_GIVE_UP_S)
    if emulator := _setting("STORAGE_EMULATOR_HOST"):
        url = urlsplit(emulator if "://" in emulator else f"http://{emulator}")
        return fs.GcsFileSystem(
            anonymous=True,
            scheme=url.scheme,
            endpoint_override=url.netloc,
            retry_time_limit=patience,
        )
    return fs.GcsFileSystem(retry_time_limit=patience)


def _azure(fs: Any, container: str) -> Any:
    parts = (_setting("AZURE_STORAGE_CONNECTION_STRING") or "").split(";")
    stated = {name.strip(): value for name, _, value in (each.partition("=") for each in parts)}
    endpoint = urlsplit(stated.get("BlobEndpoint", ""))
    account = stated.get("AccountName") or _setting(
        "AZURE_STORAGE_ACCOUNT", "AZURE_STORAGE_ACCOUNT_NAME"
    )
    # A connection string with a signature has the account's name only in its endpoint.
    account = account or endpoint.path.strip("/") or endpoint.netloc.partition(".")[0]
    if not account:
        raise InputError("for az://, set AZURE_STORAGE_ACCOUNT or AZURE_STORAGE_CONNECTION_STRING")
    key = stated.get("AccountKey") or _setting("AZURE_STORAGE_KEY", "AZURE_STORAGE_ACCOUNT_KEY")
    signature = stated.get("SharedAccessSignature") or _setting("AZURE_STORAGE_SAS_TOKEN")
    options = {"account_key": key} if key else {"sas_token": signature}
    suffix = stated.get("EndpointSuffix")
    for service in ("blob", "dfs") if endpoint.netloc or suffix else ():
        authority = endpoint.netloc.removeprefix(account) or f".blob.{suffix}"
        options[f"{service}_storage_authority"] = authority.replace(".blob.", f".{service}.")
        options[f"{service}_storage_scheme"] = endpoint.scheme or "https"
    return fs.AzureFileSystem(account, **options)


SCHEMES: dict[str, Callable[[Any, str], Any]] = {"s3": _s3, "gs": _google, "az": _azure}
