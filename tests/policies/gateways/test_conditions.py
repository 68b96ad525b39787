"""Shortening a condition must never change which requests meet it."""

import ipaddress
import itertools
import random
import re

import pytest

from gateaudit.policies.gateways.building import equals, fits, hosts, in_networks, starts_with
from gateaudit.policies.gateways.conditions import (
    All,
    Either,
    Not,
    both,
    either,
    first_match,
    negated,
)
from gateaudit.policies.gateways.values import HOST, IP, METHOD, PATH, header

PLAN = header("x-plan")
VALUES = {
    PATH: ["/", "/a", "/A", "/a/", "/a/b", "/ab", "/b.csv", "/a/b.csv"],
    METHOD: ["GET", "POST"],
    IP: ["10.0.0.1", "10.1.0.1", "::1"],
    HOST: ["a.test", "www.a.test"],
    PLAN: ["", "gold", "Gold", "free"],
}
REQUESTS = [dict(zip(VALUES, each, strict=True)) for each in itertools.product(*VALUES.values())]
TESTS = [
    *(equals(PATH, each) for each in (["/a"], ["/a", "/ab"], ["/a/b"])),
    *(starts_with(PATH, each) for each in ("/a", "/a/", "/a/b", "/b")),
    *(fits(PATH, each) for each in (r"\.csv$", "(?i)^/a", "^/(a|b)/?b", "^/a/?$|^/b", "^/ab?.")),
    equals(PATH, ["/a"], any_case=True),
    *(equals(METHOD, [each]) for each in VALUES[METHOD]),
    *(in_networks(each) for each in (["10.0.0.0/8"], ["10.0.0.0/16", "::1"], ["10.1.0.1"])),
    *(hosts([each]) for each in ("a.test", "*.a.test", "www.*")),
    *(equals(PLAN, ["gold"], any_case=each) for each in (True, False)),
    *(fits(PLAN, each) for each in (".", "^g", "^(free)?$")),
]


def holds(condition, request):
    if isinstance(condition, All | Either):
        return (all if isinstance(condition, All) else any)(
            holds(e, request) for e in condition.parts
        )
    if isinstance(condition, Not):
        return not holds(condition.part, request)
    own = request[condition.subject]
    fitting = {
        "is": lambda each: own == each,
        "any_case": lambda each: own.lower() == each.lower(),
        "prefix": own.startswith,
        "glob": lambda each: re.fullmatch(each.replace("*", ".*"), own),
        "regex": lambda each: re.search(each, own),
        "network": lambda each: ipaddress.ip_address(own) in ipaddress.ip_network(each),
    }
    return bool(own) and any(map(fitting[condition.form], condition.values))


def random_pair(rng, depth):
    """A shortened condition, and the same as it was built."""
    if not depth or rng.random() < 0.2:
        return (rng.choice(TESTS),) * 2
    short, plain = zip(
        *(random_pair(rng, depth - 1) for _ in range(rng.randrange(2, 4))), strict=True
    )
    own = rng.choice([(both(*short), All(plain)), (either(*short), Either(plain))])
    return (negated(own[0]), Not(own[1])) if rng.random() < 0.3 else own


@pytest.mark.parametrize("seed", range(3))
def test_a_shortened_condition_holds_for_the_same_requests(seed):
    rng = random.Random(seed)
    for _ in range(120):
        short, plain = random_pair(rng, 3)
        assert all(holds(short, e) == holds(plain, e) for e in rng.sample(REQUESTS, 60)), plain


@pytest.mark.parametrize("seed", range(3))
def test_each_request_ends_in_the_outcome_of_its_first_match(seed):
    rng = random.Random(seed)
    for _ in range(60):
        entries = [(random_pair(rng, 1)[0], rng.randrange(3)) for _ in range(6)]
        found = first_match(entries)
        for request in rng.sample(REQUESTS, 60):
            first = [outcome for test, outcome in entries if holds(test, request)][:1]
            assert [e for e, test in found.items() if holds(test, request)] == first, entries
