"""Each algorithm's figures, held to what they mean rather than to how they are worked out."""

import random

import pytest

from gateaudit.core.errors import PolicyError
from gateaudit.core.units import HOUR, MINUTE, SECOND
from gateaudit.replay.algorithms import leases, unphased_window
from gateaudit.replay.algorithms.interface import (
    ALWAYS,
    IF_ADMITTED,
    NEVER,
    Doubt,
    Parameters,
    algorithm_of,
)
from gateaudit.replay.algorithms.registry import BY_CODE
from tests.helpers import START, policy_of
from tests.replay.test_replay import EVERY_ALGORITHM

START_US = START * SECOND
RATED = [each for each in EVERY_ALGORITHM if "rate" in each]


def limit_of(**settings):
    return policy_of(settings).limits[0]


class Key:
    """One key's state, away from the start of the array so that a wrong offset shows."""

    def __init__(self, parameters):
        self.parameters, self.arithmetic = parameters, BY_CODE[parameters.algorithm]
        self.size = self.arithmetic.words + parameters.quota * self.arithmetic.keeps_leases
        self.state = [-1] * 50 + [0] * self.size

    def ask(self, now, charge=NEVER, duration=0, **changes):
        state = self.state if charge != NEVER else list(self.state)
        own = self.parameters._replace(**changes)
        return self.arithmetic.decide(state, 50, self.size, own, START_US + now, duration, charge)

    def send(self, now, **changes):
        return self.ask(now, ALWAYS if self.parameters.counts_refused else IF_ADMITTED, **changes)

    def served(self, times):
        return sum(self.send(round(each * SECOND))[0] for each in times)


def key_of(**settings):
    limit = limit_of(**settings)
    return Key(algorithm_of(limit).parameters(limit))


def bounds_of(late_us=0, start_us=START_US, **settings):
    limit = limit_of(**settings)
    return algorithm_of(limit).bounds(limit, Doubt(late_us, start_us))


@pytest.mark.parametrize("settings", RATED, ids=str)
def test_what_remains_is_admitted_and_no_more_and_a_wait_is_just_enough(settings):
    rng, key, now = random.Random(1), key_of(**settings), 0
    refusals = 0
    for _ in range(400):
        now += rng.choice([0, 0, 50, 250, 500, 1000]) * 1000
        cost = rng.choice([1, 1, 3])
        admitted, remaining, _, wait = key.send(now, cost=cost)
        assert not remaining or key.ask(now, cost=remaining)[0]
        assert not key.ask(now, cost=remaining + 1)[0]
        # Traefik may forget an idle key sooner.
        if not admitted and settings.get("algorithm") != "traefik":
            refusals += 1
            assert key.ask(now - (-wait // 1000) * 1000, cost=cost)[0]
            assert wait <= 2000 or not key.ask(now + wait - 2000, cost=cost)[0]
    assert refusals or settings["algorithm"] == "traefik"


@pytest.mark.parametrize("algorithm", ["token_bucket", "nginx"])
def test_a_bucket_is_whole_again_at_its_reset(algorithm):
    key = key_of(algorithm=algorithm, rate="2/second", burst=4)
    whole = key.ask(0)[1]
    reset = [key.send(0) for _ in range(3)][-1][2]
    assert reset == 1.5 * SECOND
    assert key.ask(reset)[1] == whole


def test_a_refused_request_takes_what_is_left_in_a_bucket_but_leaves_no_debt():
    key = key_of(algorithm="token_bucket", rate="1/second", burst=2)
    for _ in range(10):
        key.ask(0, ALWAYS, counts_refused=1)
    assert [key.ask(each)[0] for each in (SECOND - 1, SECOND)] == [False, True]


def test_traefik_delays_a_request_that_is_nearly_due():
    key = key_of(algorithm="traefik", rate="1/second", burst=1)
    assert [key.send(each)[::3] for each in (0, 400_000, 600_000)] == [
        (True, 0),
        (False, 100_000),
        (True, 400_000),
    ]


@pytest.mark.parametrize("seed", range(3))
def test_leases_are_the_latest_ones_that_have_not_ended(seed):
    rng, quota, now, held = random.Random(seed), 4, 0, []
    state = [-1] * 9 + [0] * (leases.WORDS + quota)
    for _ in range(500):
        now += rng.randrange(3)
        until, cost = now + rng.randrange(1, 12), rng.choice([1, 1, 2, 4, 5])
        charge, held = rng.choice([IF_ADMITTED, ALWAYS]), [each for each in held if each > now]
        admitted = len(held) + cost <= quota
        if admitted or charge == ALWAYS:
            held = sorted(held + [until] * cost)[-quota:]
        excess = len(held) + cost - quota
        wait = 0 if admitted else (held[excess - 1] if excess <= len(held) else until) - now
        own = Parameters(0, quota, cost=cost)
        found = leases.lease(state, 9, leases.WORDS + quota, own, now, until, charge)
        assert found == (admitted, quota - len(held), held[0] - now if held else 0, wait)


def test_a_sliding_counter_at_the_edges_of_its_windows():
    key = key_of(algorithm="sliding_counter", rate="2/10s")
    assert key.served([0, 0]) == 2
    assert key.ask(10 * SECOND) == (False, 0, 10 * SECOND, 1)
    assert key.ask(20 * SECOND) == (True, 2, 10 * SECOND, 0)
    # No wait would help a request that costs more than the quota.
    assert key.ask(SECOND, cost=3)[::3] == (False, 9 * SECOND)


@pytest.mark.parametrize(
    ("counts_refused", "charge", "spent", "left"),
    [(1, ALWAYS, 1, 1), (1, ALWAYS, 3, 0), (0, ALWAYS, 1, 2), (1, IF_ADMITTED, 2, 1)],
)
def test_a_refusal_that_is_judged_late_takes_only_what_a_bucket_had_left(
    counts_refused, charge, spent, left
):
    key = key_of(algorithm="token_bucket", rate="1/second", burst=3)
    key.served([10] * spent)
    key.ask(9 * SECOND, charge, counts_refused=counts_refused)
    assert key.ask(10 * SECOND)[1] == left
    # It runs up no debt, and the refill still starts from the latest request.
    assert [key.ask(11 * SECOND + each)[1] for each in (-1, 0)] == [left, left + 1]


def test_haproxy_forgets_a_key_when_it_expires_or_after_two_periods():
    key = key_of(algorithm="haproxy", rate="2/10s", expire="3s")
    assert key.served([0, 0, 2.999]) == 2 and key.served([5.999, 5.999]) == 2
    key = key_of(algorithm="haproxy", rate="2/10s")
    key.served([1, 1])
    assert [key.ask(each * SECOND)[2] for each in (20, 21, 25)] == [SECOND, *[10 * SECOND] * 2]


@pytest.mark.parametrize(
    ("settings", "at_once"),
    [
        ({"rate": "5/10s", "nodes": 2}, 10),
        ({"algorithm": "sliding_log", "rate": "5/10s"}, 5),
        ({"algorithm": "sliding_counter", "rate": "5/10s", "nodes": 2}, 11),
        ({"algorithm": "token_bucket", "rate": "1/second", "burst": 5}, 5),
        ({"algorithm": "nginx", "rate": "1/second", "burst": 4}, 5),
        ({"algorithm": "traefik", "rate": "1/second", "burst": 5}, 5),
    ],
    ids=str,
)
def test_with_exact_times_a_ceiling_finds_one_request_too_many(settings, at_once):
    assert Key(bounds_of(**settings).ceilings[0]).served([1] * 30) == at_once


def test_a_sliding_logs_ceiling_is_shorter_by_the_doubt():
    def serves_again(after_us, late_us):
        key = Key(bounds_of(late_us, algorithm="sliding_log", rate="1/second").ceilings[0])
        return key.send(0)[0] and key.send(after_us)[0]

    assert serves_again(900_000, 100_000) and not serves_again(899_999, 100_000)
    assert serves_again(0, 2 * SECOND)


@pytest.mark.parametrize("algorithm", ["fixed_window", "sliding_log", "sliding_counter", "haproxy"])
def test_where_times_are_too_coarse_for_the_windows_a_steady_excess_still_shows(algorithm):
    *_, envelope = bounds_of(SECOND, algorithm=algorithm, rate="10/second").ceilings
    assert Key(envelope).served([0] * 50 + [1] * 50) == 30 + 10


def test_no_envelope_holds_for_months_or_for_counters_that_expire_early():
    assert len(bounds_of(rate="10/month").ceilings) == 1
    for expire, ceilings in (("9s", 1), ("10s", 2)):
        assert len(bounds_of(algorithm="haproxy", rate="5/10s", expire=expire).ceilings) == ceilings


def test_a_window_of_unknown_phase_holds_two_quotas_until_its_key_has_been_quiet():
    limit = limit_of(rate="3/10s", anchor="first_request")
    ceiling = unphased_window.ceiling(limit, Doubt(SECOND, START_US), quiet_us=10 * SECOND)
    ceiling = ceiling._replace(log_start_us=START_US)
    assert [Key(ceiling).served([each] * 9) for each in (11.999, 12)] == [6, 3]
    key = Key(ceiling)
    assert [key.served([each] * 9) for each in (12, 20.999, 21)] == [3, 0, 6]
    limit = limit_of(algorithm="haproxy", rate="3/10s", expire="5s")
    key = Key(unphased_window.ceiling(limit, Doubt(SECOND, START_US), quiet_us=0))
    assert [key.served([each] * 9) for each in (0, 2.999, 5.999)] == [3, 0, 3]


def test_a_floor_allows_for_what_the_gateway_may_have_counted():
    floor = bounds_of(algorithm="nginx", rate="1/second", burst=0).floor
    assert Key(floor._replace(spent_at_start=0)).served([0, 0, 1, 1.001]) == 2
    assert bounds_of(SECOND, algorithm="sliding_counter", rate="25/10s").floor.quota == 20
    assert not bounds_of(rate="5/10s", count_rejected=True).floor.counts_refused


def test_doubt_shortens_requests_for_a_ceiling_and_lengthens_them_for_a_floor():
    bounds = bounds_of(SECOND, algorithm="concurrency", max=1)
    for parameters, ends in ((bounds.ceilings[0], 3 * SECOND), (bounds.floor, 7 * SECOND)):
        key = Key(parameters)
        key.ask(0, ALWAYS, duration=5 * SECOND)
        assert [key.ask(each)[0] for each in (ends - 1, ends)] == [False, True]


def test_the_unseen_past_counts_until_the_end_of_the_local_window():
    eight_in_utc = START_US
    assert bounds_of(0, eight_in_utc, rate="9/day", timezone="Asia/Tokyo").memory_us == 7 * HOUR


def test_what_each_algorithm_tells_the_rest_of_the_replay():
    def told(method, **settings):
        limit = limit_of(**settings)
        return getattr(algorithm_of(limit), method)(limit)

    assert told("memory_us", rate="5/minute") == 2 * MINUTE
    assert told("memory_us", rate="5/minute", anchor="first_request") is None
    assert told("default_burst", algorithm="token_bucket", rate="5/minute") == 5
    assert told("default_burst", algorithm="nginx", rate="5/minute") == 0
    assert told("longest_delay_us", algorithm="nginx", rate="2/second", burst=8, delay=3) == 2.5e6
    nginx = algorithm_of(limit_of(algorithm="nginx", rate="1/second"))
    assert nginx.least_quota(HOUR) == 4
    bucket = {"algorithm": "token_bucket", "rate": "2/second", "burst": 3}
    assert [(e.burst, e.nodelay) for e in nginx.restatements(limit_of(**bucket))] == [(2, True)]
    assert told("longest_delay_us", algorithm="nginx", rate="2/second", burst=8, nodelay=True) == 0
    assert [e.expire for e in told("restatements", algorithm="haproxy", rate="5/minute")] == [
        MINUTE
    ]
    assert not list(nginx.restatements(limit_of(**bucket, clock="seconds")))
    assert limit_of(algorithm="token_bucket", rate="1/second", burst=1).capacity == 1
    assert limit_of(algorithm="nginx", rate="1/1000s").quota == 1
    with pytest.raises(PolicyError, match="would be 0"):
        limit_of(algorithm="nginx", rate="1/1001s")


def test_traefik_forgets_a_key_at_a_whole_second_and_sooner_where_times_are_in_doubt():
    def is_full_again(at_s, **changes):
        key = key_of(algorithm="traefik", rate="1/second", burst=9)
        key.served([0.5] * 9)
        return key.ask(round(at_s * SECOND), **changes)[1] >= 8

    assert is_full_again(2) and not is_full_again(1.999)
    assert is_full_again(1.9, slack_us=100_000) and not is_full_again(1.899, slack_us=100_000)
    assert is_full_again(0.5, slack_us=600_000)
    assert key_of(algorithm="traefik", rate="6/minute").parameters.expire_us == 11 * SECOND


def test_a_buckets_ceiling_holds_what_comes_back_during_the_doubt():
    ceiling = bounds_of(SECOND, algorithm="token_bucket", rate="2/second", burst=5).ceilings[0]
    assert Key(ceiling).served([1] * 30) == 7
