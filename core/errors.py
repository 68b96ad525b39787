"""Failures that a user can fix. The CLI and the dashboard each catch the base class once."""

CLEAN, FINDINGS, COULD_NOT_RUN, NO_PROOF = range(4)
"""The exit codes."""


class GateauditError(Exception):
    """Its message names the cause and never holds text from a log."""


class InputError(GateauditError):
    """A log, a format or an option cannot be used."""


class PolicyError(GateauditError):
    """A policy is wrong, or does not fit the log."""


class StoreError(GateauditError):
    """The store cannot be opened or written."""
