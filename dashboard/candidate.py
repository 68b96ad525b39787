"""The one candidate that every editor changes. The URL holds how it differs from today."""

from collections.abc import Callable, Hashable
from typing import TypeVar, cast

import streamlit as st

from gateaudit.core.errors import GateauditError
from gateaudit.dashboard import address
from gateaudit.dashboard.scope import Scope
from gateaudit.policies.model import Policy
from gateaudit.reports.questions import candidate as edits

Answer = TypeVar("Answer")
_FAILURE = "failed edit"


def of(scope: Scope) -> Policy:
    """Each policy has its own, so choosing another and coming back loses nothing."""
    patch = edits.from_link(address.get(address.CANDIDATE)).get(scope.policy.name, {})
    return edits.patched(scope.policy, patch)


def others(scope: Scope) -> list[str]:
    """The other policies that have one."""
    return [e for e in edits.from_link(address.get(address.CANDIDATE)) if e != scope.policy.name]


def edit(scope: Scope, change: Callable[[Policy], Policy]) -> None:
    """For a callback. If the change fails, the candidate stays, and the failure is shown."""
    today = scope.policy
    try:
        changed = edits.without_tokens(scope.whole, today, change(of(scope)))
        patch = edits.patch_between(today, changed)
        edits.patched(today, patch)
    except GateauditError as error:
        st.session_state[_FAILURE] = str(error)
        return
    patches = edits.from_link(address.get(address.CANDIDATE)) | {today.name: patch}
    address.change(**{address.CANDIDATE: edits.to_link({n: e for n, e in patches.items() if e})})
    discard_failure()


def reset(scope: Scope) -> None:
    try:
        patches = edits.from_link(address.get(address.CANDIDATE))
    except GateauditError:
        patches = {}
    patches.pop(scope.policy.name, None)
    address.change(**{address.CANDIDATE: edits.to_link(patches)})
    discard_failure()


def failure() -> str | None:
    return st.session_state.get(_FAILURE)


def discard_failure() -> None:
    st.session_state.pop(_FAILURE, None)
    st.session_state.pop("draft", None)


def answer(
    scope: Scope, question: str, details: Hashable, waiting: str, work: Callable[[], Answer]
) -> Answer:
    """Only the latest answer to each question is kept, since a replay holds much memory."""
    key = scope.snapshot, scope.key, address.get(address.CANDIDATE), details
    if st.session_state.get(f"answer to {question}", (None,))[0] != key:
        with st.spinner(waiting):
            st.session_state[f"answer to {question}"] = key, work()
    return cast(Answer, st.session_state[f"answer to {question}"][1])
