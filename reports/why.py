"""Why a caller was refused, in words that support can send on. No other caller or file is named."""

from collections.abc import Iterator
from datetime import tzinfo

from gateaudit.reports.document import Block, Heading, Item, counted
from gateaudit.reports.results.why import ClientConduct, RefusingLimit, WhyResult
from gateaudit.reports.store import problem_blocks
from gateaudit.reports.wording import lapse, listing, moment, shortened


def why_document(why: WhyResult, zone: tzinfo) -> Iterator[Block]:
    yield Heading(f"{why.caller}, in the minute from {moment(why.since, zone)}")
    sent = counted(why.requests, "request")
    if why.refused:
        yield f"A rate limit refused {why.refused:,} of its {sent}."
    elif why.doubtful or (why.problems and why.requests):
        yield f"Of its {sent}, none is known to have been refused by a rate limit."
    else:
        yield (
            f"No rate limit refused any of its {sent}." if why.requests else "No request is logged."
        )
    if why.requests and not why.complete:
        yield "The logs cover only part of this minute."
    yield from _failures(why)
    if why.nearest_refusal:
        yield f"Its nearest refusal was at {moment(why.nearest_refusal, zone)}."
    if why.limits:
        yield Heading("Which limit, and what used it up")
        yield from (_limit_item(each, zone) for each in why.limits)
    if why.client:
        yield Heading("What the client did next")
        yield from (Item("-", each) for each in _conduct(why.client, why.refused))
    if lines := list(_agreement(why)):
        yield Heading("The gateway and the policy")
        yield from (Item("-", each) for each in lines)
    yield from problem_blocks(why.problems)


def _failures(why: WhyResult) -> Iterator[str]:
    failed = [(why.errors, "a server error"), (why.client_errors, "a client error (4xx)")]
    if parts := [f"{count:,} got {what}" for count, what in failed if count]:
        text = f"Apart from that, {' and '.join(parts)}."
        if why.doubtful:
            text += f" Of these, {why.doubtful:,} had the status 429 or 503, which a limit "
            text += "outside the policy may have sent."
        yield text


def _limit_item(limit: RefusingLimit, zone: tzinfo) -> Item:
    at = moment(limit.first_refusal, zone, "%H:%M:%S")
    held = f"At {at}, {limit.used:,} of {limit.capacity:,} were in use"
    own = sum(each.requests for each in limit.used_by_routes)
    if limit.used_since:
        span = lapse((limit.first_refusal - limit.used_since).total_seconds())
        held += f", by {counted(own + limit.used_by_others, 'request')} in the {span} before"
    details = [f"{held}."]
    if own:
        routes = [f"{e.requests:,} × {shortened(e.route, 50)}" for e in limit.used_by_routes[:3]]
        if rest := sum(each.requests for each in limit.used_by_routes[3:]):
            routes.append(f"{rest:,} on other routes")
        details.append(f"This caller's: {listing(routes, 4)}.")
    if limit.used_by_others:
        details.append(f"{limit.used_by_others:,} came from others who share this limit's counter.")
    if limit.room_after_s is not None:
        details.append(f"It had room again {lapse(limit.room_after_s)} later.")
    return Item(
        "-", f"'{limit.limit}' refused {limit.refused:,}. It allows {limit.allows}.", details
    )


def _conduct(client: ClientConduct, refused: int) -> Iterator[str]:
    if client.told_s is None:
        yield "The log shows no Retry-After, so it cannot be said how long it should have waited."
    else:
        told = f"It was told to wait, typically for {lapse(client.told_s)}"
        if client.behaved is False:
            faults = [
                (client.too_early, "of its retries came too early"),
                (client.sent_while_waiting, "of the refused requests were sent during such a wait"),
            ]
            found = listing([f"{count:,} {text}" for count, text in faults if count])
            yield f"{told}, and did not: {found}."
        else:
            yield f"{told}{', and it did' if client.behaved else ''}."
    if client.coarse_times:
        yield "The log's times are whole seconds, which is too coarse to follow its retries."
        return
    if client.median_wait_s is not None:
        yield (
            f"It repeated {client.retried:,} of the refused requests, after a median of "
            f"{lapse(client.median_wait_s)}; {client.refused_again:,} met another refusal."
        )
    elif client.traceable:
        yield "The log shows no retry of a refused request."
    if unknown := refused - client.traceable:
        yield f"For {counted(unknown, 'request')} the log has too little to recognise a retry."


def _agreement(why: WhyResult) -> Iterator[str]:
    if why.gateway == "agrees":
        yield "They agree: as far as the log's times can show, the gateway kept to the limits."
    elif why.gateway == "disagrees":
        faults = [
            (why.refused_with_room, "refused {} while the limits had room"),
            (why.refused_under_no_limit, "refused {} to which no limit applies"),
            (why.served_beyond_limit, "served {} beyond a limit"),
        ]
        found = [text.format(counted(count, "request")) for count, text in faults if count]
        yield f"They disagree: the gateway {listing(found)}."
    elif why.gateway == "cannot_tell":
        yield "The log has too little to tell whether they agree."
    unjudged = why.unexplained - why.refused_with_room - why.refused_under_no_limit
    if unjudged > 0 and not why.problems:
        yield (
            f"No limit can be named for {counted(unjudged, 'refusal')}: its use may be from before "
            "the log starts, or the log lacks the key or exact times."
        )
