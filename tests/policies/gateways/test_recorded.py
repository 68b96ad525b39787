"""The configs of real gateways, held against the logs that they wrote."""

import shlex
import shutil
from pathlib import Path

import pytest

from tests.helpers import CASES, RECORDINGS, ROOT, cli, read_csv, write
from tests.policies.gateways.importing import patched
from tests.test_docs import blocks

SITE, STACKED = RECORDINGS / "nginx-site", CASES / "stacked"


def agreement(log, policy, *options):
    result = cli("simulate", log, "--policy", policy, *options, "--format", "json")
    assert (result.code, result.json["unchecked"]) == (0, 0), result.err
    return result.json["agreement"]


@pytest.mark.parametrize(
    "config",
    [
        SITE / "nginx.conf",
        RECORDINGS / "envoy-local" / "envoy.yaml",
        *(RECORDINGS / f"nginx-{each}" / "gateway.conf" for each in ("delay", "two-zones")),
        *(RECORDINGS / each / "gateway.conf" for each in ("traefik", "haproxy")),
        STACKED / "haproxy" / "gateway.conf",
    ],
    ids=lambda each: "/".join(each.parts[-3:-1]),
)
def test_an_imported_config_replays_its_log(config):
    assert cli("policy", "import", config, "--output", "policy.yaml").code == 0
    assert agreement(config.parent / "access.log.gz", "policy.yaml") >= 0.995


def test_the_shops_config_decides_as_its_translation_by_hand():
    for name in ("nginx.conf", "policy.yaml"):
        options = ["--policy", CASES / "shop" / name, "--decisions", f"{name}.csv"]
        assert cli("simulate", CASES / "shop" / "json.log.gz", *options).code == 0
    imported, by_hand = (read_csv(f"{each}.csv") for each in ("nginx.conf", "policy.yaml"))
    assert [each["limited"] for each in imported] == [each["limited"] for each in by_hand]


@pytest.mark.parametrize(
    ("gateway", "limit", "other", "least"),
    [
        ("traefik", "per-key", "alone", 0.985),
        ("haproxy", "keys", "in_order", 1),
        ("nginx", "conn", "together", 0.993),
    ],
)
def test_a_recording_proves_how_limits_stack(gateway, limit, other, least):
    files = [STACKED / gateway / each for each in ("access.log.gz", "gateway.conf")]
    assert agreement(*files) >= least
    assert agreement(*files, "--set", f"{limit}.stacking={other}") < 0.98
    found = cli("audit", files[0], "--policy", files[1], "--format", "json").json["rules"]
    for rule in (found["limit.unenforced"], found["limit.premature"]):
        assert rule["checked"] and not rule["violations"]


@pytest.mark.parametrize("page", ["README.md", "docs/gateways.md", "docs/ci.md"])
def test_the_manuals_commands_on_a_config_run(page):
    for folder in (".", "base"):
        shutil.copytree(SITE, folder, dirs_exist_ok=True)
    Path("access.log.gz").rename("access.log")
    codes = (code for language, code in blocks((ROOT / page).read_text()) if language == "shell")
    lines = [shlex.split(e) for code in codes for e in code.splitlines() if e[:9] == "gateaudit"]
    assert lines
    for line in lines:
        assert (result := cli(*line[1:])).code == 0, f"{line}: {result.err}"


@pytest.mark.parametrize(
    ("old", "new", "code"),
    [
        ("rate=90r/m", "rate=200r/m", 0),
        ("rate=90r/m", "rate=10r/m", 1),
        ("http {", "http { limit_req_dry_run on;", 1),
        ("http {", "http { limit_req_zone $a zone=unread:1m rate=${RATE};", 3),
    ],
)
def test_a_change_of_config_is_gated(old, new, code):
    for folder in ("one", "other"):
        shutil.copytree(SITE, folder)
    write("other/nginx.conf", (SITE / "nginx.conf").read_text().replace(old, new))
    # Enforcing what was a dry run refuses callers for the first time.
    after, before = ("one", "other") if "dry_run" in new else ("other", "one")
    policies = ["--policy", f"{after}/nginx.conf", "--against", f"{before}/nginx.conf"]
    budget = ["--max-limited", "40%", "--max-newly-limited-callers", 0]
    result = cli("simulate", SITE / "access.log.gz", *policies, *budget)
    assert result.code == code, result.err


@pytest.mark.parametrize(("name", "refusals"), [("reject", 6), ("silent-drop", 12)])
def test_haproxy_counts_malformed_requests_only_if_it_tracks_connections(name, refusals):
    config, log = (CASES / "unanswered" / f"{name}.{each}" for each in ("cfg", "log"))
    found = cli("simulate", log, "--policy", config, "--format", "json").json
    assert (found["limited"], found["observed_limited"], found["agreement"]) == (
        refusals,
        refusals,
        1,
    )
    rules = cli("audit", log, "--policy", config, "--format", "json").json["rules"]
    assert [rules[each]["violations"] for each in ("limit.premature", "limit.unenforced")] == [0, 0]


def test_a_malformed_request_that_is_counted_is_never_refused():
    config, log = (CASES / "unanswered" / f"silent-drop.{each}" for each in ("cfg", "log"))
    cli("simulate", log, "--policy", config, "--set", "fe.rate=1/10s", "--decisions", "all.csv")
    malformed = [
        each["limited"] for each in read_csv("all.csv") if each["status"] in ("400", "408")
    ]
    assert malformed == ["false"] * 6


@pytest.mark.parametrize(
    ("config", "log"),
    [
        (CASES / "shop" / "nginx.conf", "json.log.gz"),
        (SITE / "nginx.conf", "access.log.gz"),
        (STACKED / "haproxy" / "gateway.conf", "access.log.gz"),
        (STACKED / "traefik" / "gateway.conf", "access.log.gz"),
    ],
    ids=["shop", "site", "haproxy", "traefik"],
)
def test_what_is_recommended_can_go_back_and_then_refuses_as_predicted(config, log):
    shutil.copytree(config.parent, ".", dirs_exist_ok=True)
    assert cli("recommend", log, "--policy", config.name, "--output", "better.yaml").code == 0
    patched(policy="better.yaml", into=config.name)
    for name in ("better.yaml", config.name):
        assert cli("simulate", log, "--policy", name, "--decisions", f"{name}.csv").code == 0
    predicted, found = (read_csv(f"{each}.csv") for each in ("better.yaml", config.name))
    assert [each["limited"] for each in predicted] == [each["limited"] for each in found]
