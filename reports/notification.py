"""Sending a message through Apprise, with nothing in it that a chat would act on."""

import logging
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from gateaudit.core.errors import InputError
from gateaudit.reports.escaping import printable
from gateaudit.reports.wording import shortened

if TYPE_CHECKING:
    import apprise

VARIABLE = "GATEAUDIT_NOTIFY"
_LONGEST_TEXT = 200
_FULL_WIDTH = 0xFEE0
# Markup of any dialect, mentions, and what makes a link or an emoji.
_ACTIVE = re.compile(
    r"[@<>*`~|&#\[\]\\$^]|(?<![^\W_])_|_(?![^\W_])|:(?=/|[^\s\d])|\.(?=[^\W\d_]{2})|(?<=/)/"
)


def inert(text: str) -> str:
    """Each service has its own escapes, so active characters become their full-width twins."""
    plain = shortened(printable(text), _LONGEST_TEXT)
    return _ACTIVE.sub(lambda found: chr(ord(found.group()) + _FULL_WIDTH), plain)


@dataclass(frozen=True)
class Recipient:
    url: str = field(repr=False)
    name: str
    """For messages, since the URL holds a password or a token."""
    service: "apprise.NotifyBase" = field(repr=False)

    def send(self, title: str, body: str) -> bool:
        import apprise

        room = self.service.body_maxlen - len(title) - 10
        text = body if len(body) <= room else body[: max(room, 1)] + "…"
        return bool(
            apprise.Apprise(self.service).notify(text, title, "warning", apprise.NotifyFormat.TEXT)
        )


def recipients(urls: Iterable[str] | None = None) -> list[Recipient]:
    """By default those of the environment, which keeps them out of the shell's history."""
    try:
        import apprise
    except ImportError:
        raise InputError('--notify needs the extra `notify`: pip install ".[notify]"') from None
    # Its warnings quote URLs and the answers of servers.
    logging.getLogger("apprise").disabled = True
    given = os.environ.get(VARIABLE, "") if urls is None else " ".join(urls)
    listed = list(dict.fromkeys(filter(None, re.split(r"[\s,]+(?=\w+://)|\s+", given))))
    if not listed:
        raise InputError(
            f"--notify needs Apprise URLs in {VARIABLE}, such as slack://... or json://..."
        )
    found = []
    for position, url in enumerate(listed, 1):
        if (service := apprise.Apprise.instantiate(url)) is None:
            raise InputError(f"URL {position} of {VARIABLE} is not one that Apprise can use")
        found.append(Recipient(url, f"URL {position} ({service.service_name})", service))
    return found
