"""Finding the requests of the caller or the route that a user means."""

import base64
import ipaddress
import re
from contextlib import suppress

import pyarrow as pa

from gateaudit.core.errors import InputError
from gateaudit.core.sql import Sql, column, first_of, joined, private, select
from gateaudit.ingest.capture.callers import claim, jwt_claims
from gateaudit.policies.model import Policy
from gateaudit.policies.view import View
from gateaudit.store.hashing import fingerprint_of
from gateaudit.store.snapshot import Chosen, Snapshot

ROUTE = joined(" ", [column("method"), column("route")])
"""A route as reports name it."""

_MOST_SUGGESTED = 3
_LEAST_LIKENESS = 0.8
_NAME, _TOKEN, _ADDRESS = map(column, ("name", "token", "client_ip"))


def of_caller(snapshot: Snapshot, policy: Policy, given: str | None) -> Snapshot:
    """`given` is a name, a fingerprint, an address or a token. No message ever repeats it."""
    if given is None or not snapshot.requests:
        return snapshot
    view, text = View(snapshot, policy), given.strip()
    if not text:
        raise InputError("the caller is empty")
    found = _by_name(view, text) or _by_address(view, text) or _by_token(view, text)
    if not found:
        raise _no_such(view, "caller", [_NAME, _TOKEN, _ADDRESS], text)
    name, condition = found
    return snapshot.only(Chosen(f"from {name}", _ids(view, condition), name))


def of_route(snapshot: Snapshot, policy: Policy, given: str | None) -> Snapshot:
    """`given` is a route as reports name it, with or without its method."""
    if given is None or not snapshot.requests:
        return snapshot
    view, text = View(snapshot, policy), given.strip()
    ids = _ids(view, ROUTE.eq(private(text)) | column("route").eq(private(text)))
    if not ids:
        raise _no_such(view, "route", [ROUTE], text)
    earlier = snapshot.chosen
    label = f"{earlier.label} to {text}" if earlier else f"to {text}"
    return snapshot.only(Chosen(label, ids, earlier.caller if earlier else None))


def _ids(view: View, condition: Sql) -> pa.Table:
    return view.database.arrow(f"SELECT id FROM {view} WHERE {condition}")


def _names(view: View, condition: Sql) -> list[str]:
    """Two at most, which tells one from many."""
    query = f"SELECT DISTINCT name FROM {view} WHERE {condition} LIMIT 2"
    return [each["name"] for each in view.database.rows(query)]


def _by_name(view: View, text: str) -> tuple[str, Sql] | None:
    """The policy's name for a caller, or the one in the log."""
    for name in (column("caller"), column("caller_id")):
        if found := _names(view, name.eq(private(text))):
            return found[0], column("caller").eq(private(found[0]))
    return None


def _by_address(view: View, text: str) -> tuple[str, Sql] | None:
    """Every request from it, with or without a credential."""
    forms = [text.lower()]
    with suppress(ValueError):
        address = ipaddress.ip_address(text.strip("[]"))
        forms += [str(getattr(address, "ipv4_mapped", None) or address), address.exploded]
    found = view.database.rows(
        f"SELECT client_ip FROM {view} WHERE {_ADDRESS.is_in(map(private, forms))} LIMIT 1"
    )
    if found:
        return found[0]["client_ip"], _ADDRESS.is_in(map(private, forms))
    is_nameless = _NAME.eq(private(text))
    return (text, is_nameless) if _names(view, is_nameless) else None


def _by_token(view: View, text: str) -> tuple[str, Sql] | None:
    """Tokens rotate, so one stands for its holder, with all the other tokens of that caller."""
    credential = _credential_in(text)
    forms = [private(e) for e in (text.lower(), fingerprint_of(text), fingerprint_of(credential))]
    holds_it = _TOKEN.is_in(forms) | column("caller_id").is_in(forms)
    holders = _names(view, holds_it & column("caller").ne(_TOKEN).is_not_false())
    if len(holders) == 1:
        return holders[0], holds_it | column("caller").eq(private(holders[0]))
    if found := view.database.rows(f"SELECT token FROM {view} WHERE {holds_it} LIMIT 1"):
        return found[0]["token"], holds_it
    subject = _subject_of(view, credential)
    return _by_name(view, subject) if subject else None


def _credential_in(text: str) -> str:
    """People paste the whole header as often as the token alone."""
    value = re.sub(r"^[\w-]+: +", "", text).strip("\"'")
    scheme, _, credential = value.rpartition(" ")
    if scheme.lower() == "basic":
        with suppress(ValueError):
            return base64.b64decode(credential).decode().removeprefix(":").partition(":")[0]
    return credential


def _subject_of(view: View, credential: str) -> str | None:
    """A JWT that was issued after the log was written still names its holder."""
    origin = view.policy.identity.caller or ""
    names = [origin[4:]] if origin.startswith("jwt:") else ["sub", "client_id", "azp"]
    claims = jwt_claims(private(credential))
    query = select({"subject": first_of(*(claim(claims, each) for each in names))}, "(SELECT 1)")
    subject: str | None = view.database.row(query)["subject"]
    return subject


def _no_such(view: View, noun: str, names: list[Sql], text: str) -> InputError:
    wanted = private(text.lower()[:200])
    rows = view.database.rows(
        f"""
        SELECT known, contains(lower(known), {wanted}) AS has_it,
            jaro_winkler_similarity(lower(known), {wanted}) AS likeness
        FROM (
            SELECT unnest(list_distinct(names)) AS known, requests FROM (
                SELECT [{", ".join(map(str, names))}] AS names, count(*) AS requests
                FROM {view} GROUP BY ALL
            )
        )
        GROUP BY known HAVING has_it OR likeness >= {_LEAST_LIKENESS}
        ORDER BY has_it DESC, likeness DESC, sum(requests) DESC, known LIMIT {_MOST_SUGGESTED}
        """
    )
    own = view.snapshot.time_range
    within = " between --since and --until" if own.since or own.until else ""
    close = " or ".join(f"'{each['known']}'" for each in rows)
    hint = f"did you mean {close}?" if close else f"`gateaudit usage --by {noun}` lists them"
    return InputError(f"no request{within} has that {noun}; {hint}")
