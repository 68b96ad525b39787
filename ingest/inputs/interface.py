"""What reading needs of a log, wherever it is kept."""

import io
from abc import ABC, abstractmethod
from dataclasses import dataclass

from gateaudit.core.errors import InputError

Stamp = tuple[int, int, int]
"""Inode (0 in a bucket), size and time of change. It differs whenever the content may."""


class UnreadableError(InputError):
    def __init__(self, label: str, cause: str | None) -> None:
        super().__init__(label, cause)
        self.cause = cause

    def __str__(self) -> str:
        return "cannot read {}: {}".format(*self.args)


@dataclass(frozen=True)
class Input(ABC):
    name: str
    named: bool
    """The user named it, as opposed to a folder, prefix or pattern that holds it."""

    @property
    def label(self) -> str:
        """What messages call it."""
        return self.name

    @property
    def location(self) -> str:
        """The same from any working folder."""
        return self.name

    @abstractmethod
    def stamp(self) -> Stamp | None:
        """None for a pipe, which cannot be read twice."""

    @abstractmethod
    def open(self) -> io.BufferedReader:
        """Raises `UnreadableError`."""
