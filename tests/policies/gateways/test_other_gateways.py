import json
from pathlib import Path

import pytest
import yaml

from gateaudit.audit.loading import load_policy
from tests.helpers import cli, native, write
from tests.policies.gateways.importing import applying, exported, imported, patched, request

KONG = """\
_format_version: "3.0"
services:
  - name: shop
    plugins:
      - name: rate-limiting
        config: {minute: 60, hour: 900}  # for all
    routes:
      - {name: api, paths: [/api, /v2], plugins: [{name: key-auth}, {name: cors}]}
      - name: login
        paths: [/api/login]
        plugins:
          - name: rate-limiting
            config: {second: 2, limit_by: ip, error_code: 503}
      - {name: files, paths: ['~/api/.*\\.csv$'], methods: [GET]}
  - name: pages
    routes: [{name: pages, paths: [/pages]}]
consumers:
  - {username: acme, keyauth_credentials: [{key: s3cr3t-of-acme}], groups: [{name: gold}]}
  - {username: globex, groups: [{name: gold}]}
plugins:
  - {name: rate-limiting, config: {day: 5, year: 9, policy: redis, redis_password: hunter2222}}
  - {name: rate-limiting, route: api, consumer: acme, config: {minute: 600}}
  - {name: rate-limiting, consumer_group: gold, config: {minute: 300}}
  - {name: rate-limiting, route: pages, enabled: false, config: {minute: 1}}
  - name: rate-limiting-advanced
    route: files
    config: {limit: [10], window_size: [30], identifier: header, header_name: X-Team}
"""


def test_kong_runs_only_the_most_specific_instance_of_each_plugin():
    policy, notes = imported(KONG)
    expected = {
        ("/api/orders", "other"): "shop-minute shop-hour",
        ("/v2", "acme"): "api-acme",
        ("/api/orders", "globex"): "gold",
        ("/api/login", "other"): "login",
        ("/api/login", "acme"): "gold",
        ("/api/login/a.csv", "other"): "shop-minute shop-hour files",
        ("OPTIONS /api/orders", "other"): "",
        ("/pages", "other"): "global",
        ("/unrouted", "other"): "",
    }
    requests = [request(line, caller=who, X_Team="a") for line, who in expected]
    denied = request("/api", caller="other", status=401)
    assert applying(policy, *requests, denied) == [*expected.values(), ""]
    assert [(e.like, str(e.rate)) for e in policy.limits[-1:]] == [("kong-advanced", "10/30s")]
    assert (policy.limit("login").status, policy.limit("login").key) == (503, ("ip",))
    assert "gateway.conf:21: left out: a limit by the calendar year" in notes
    assert not any(each in Path("policy.yaml").read_text() for each in ("s3cr3t", "hunter2"))


ENVOY = """\
static_resources:
  listeners:
  - filter_chains:
    - filters:
      - typed_config:
          access_log:
          - typed_config: {log_format: {json_format: {at: "%START_TIME%", key: "%REQ(X-KEY)%"}}}
          route_config:
            virtual_hosts:
            - domains: ["*"]
              rate_limits: [{actions: [{remote_address: {}}]}]
              routes:
              - match: {path_separated_prefix: /free}
                route: {cluster: app}
                typed_per_filter_config: {local: {disabled: true}}
              - match:
                  safe_regex: {regex: "/pay/[0-9]+"}
                  headers: [{name: ":method", string_match: {exact: POST}}]
                route:
                  rate_limits:
                  - actions:
                    - request_headers: {header_name: x-key, descriptor_key: api_key}
                    - generic_key: {descriptor_value: pay}
                  - actions: [{request_headers: {header_name: x-key, descriptor_key: api_key}}]
                  - actions: [{metadata: {descriptor_key: user}}]
              - {match: {prefix: /}, route: {cluster: app}}
            - domains: [admin.test]
              routes: [{match: {prefix: /}, route: {cluster: app}}]
              typed_per_filter_config:
                local: {stat_prefix: idle, token_bucket: {max_tokens: 1, fill_interval: 1s}}
          http_filters:
          - name: local
            typed_config:
              "@type": type.googleapis.com/envoy.extensions.filters.http.local_ratelimit.v3.Local
              stat_prefix: all
              filter_enabled: {default_value: {numerator: 100}}
              filter_enforced: {default_value: {numerator: 100}}
              token_bucket:
                max_tokens: 50  # at once
                fill_interval: 0.1s
          - {name: envoy.filters.http.ratelimit, typed_config: {domain: shop}}
"""
SERVICE = """\
domain: shop
descriptors:
  - key: remote_address
    rate_limit: {unit: second, requests_per_unit: 10}
  - key: api_key
    rate_limit: {name: keys, unit: MINUTE, requests_per_unit: 60}
    descriptors:
      - key: generic_key
        value: pay
        shadow_mode: true
        rate_limit: {name: pay, unit: month, requests_per_unit: 30}
  - key: api_key
    value: partner-7f3a
    rate_limit: {unlimited: true}
"""


def test_envoy_sends_each_routes_descriptors_to_its_service():
    policy, notes = imported(ENVOY, write("service.yaml", SERVICE))
    found = applying(
        policy,
        *("/free/a", "/freely", "admin.test/", "POST /pay/1"),
        *(request("POST /pay/1", X_Key=each) for each in ("any", "partner-7f3a")),
        request("POST /pay/1/more", X_Key="any"),
    )
    by_address = "all remote_address"
    assert found == ["remote_address", by_address, "", "all", "all keys pay", "all", by_address]
    assert (str(policy.limit("pay").rate), policy.limit("pay").dry_run) == ("30/30d", True)
    assert "gateway.conf:25: left out: the limits on a descriptor with the action `meta" in notes
    assert "gateway.conf:30: without `filter_enabled`" in notes
    assert "key: http_x_key" in policy.logs.format[0]
    assert "partner-7f3a" not in Path("policy.yaml").read_text()
    assert "left out: the limits of the rate limit service" in imported(ENVOY)[1]


def test_the_services_config_alone_says_what_it_guesses():
    indented = "".join(f"    {each}\n" for each in SERVICE.splitlines())
    config_map = f"kind: ConfigMap\ndata:\n  config.yaml: |\n{indented}"
    policy, notes = imported(config_map)
    found = applying(policy, *(request("/", X_Api_Key=e) for e in ("another-key", "partner-7f3a")))
    assert found == ["remote_address keys pay", "remote_address"]
    assert "gateway.conf:8: the key api_key is taken to be `token`" in notes
    assert "partner-7f3a" not in Path("policy.yaml").read_text()
    assert patched("keys.rate=70", "keys.key=ip") == config_map.replace(": 60", ": 70")


TRAEFIK = {
    "yaml": """\
http:
  routers:
    api: {rule: "Host(`a.test`) && PathPrefix(`/api`)", middlewares: [slow@file]}
    open: {rule: "Host(`a.test`) && Path(`/api/{id:[0-9]+}`, `/api/status`)"}
  middlewares:
    slow:
      rateLimit:
        average: 5  # a second
""",
    "toml": """\
[http.routers.api]
  rule = "Host(`a.test`) && PathPrefix(`/api`)"
  middlewares = ["slow"]
[http.routers.open]
  rule = 'Host(`a.test`) && (PathRegexp(`^/api/[0-9]+$`) || Path(`/api/status`))'
[http.middlewares.slow.rateLimit]
  average = 5  # a second
""",
    "labels": """\
services:
  app:
    environment: [PASSWORD=hunter2222]
    labels:
      - "traefik.http.routers.api.rule=Host(`a.test`) && PathPrefix(`/api`)"
      - traefik.http.routers.api.middlewares=slow
      - traefik.http.routers.open.rule=PathRegexp(`^/api/(\\d+|status)$`)
      - traefik.http.routers.open.priority=99
      - "traefik.http.middlewares.slow.ratelimit.average=5"  # a second
""",
    "kubernetes": """\
apiVersion: traefik.io/v1alpha1
kind: Middleware
metadata: {name: slow}
spec: {rateLimit: {average: 5}}  # a second
---
apiVersion: traefik.io/v1alpha1
kind: IngressRoute
metadata: {name: api}
spec:
  routes:
    - {match: "Host(`a.test`) && PathPrefix(`/api`)", middlewares: [{name: slow}]}
    - {match: "PathRegexp(`^/api/([0-9]+|status)$`)", priority: 99}
""",
}
TRAEFIK["json"] = json.dumps(yaml.safe_load(TRAEFIK["yaml"]) | {"note": "# a second"}, indent=1)


@pytest.mark.parametrize("form", TRAEFIK)
def test_traefik_is_read_and_written_in_each_of_its_forms(form):
    policy, _ = imported(TRAEFIK[form])
    found = applying(policy, "a.test/api/a", "a.test/api/7", "a.test/api/status", "b.test/api/a")
    assert found == ["slow", "", "", ""]
    assert "# a second" in patched("slow.rate=90/minute", "slow.burst=4")
    [limit] = load_policy("gateway.conf").limits
    assert (str(limit.rate), limit.burst, limit.key) == ("90/minute", 4, ("ip",))


HAPROXY = """\
frontend web
    bind :80
    stick-table type ip size 1m expire 30s store conn_cur,http_req_rate(10000)
    acl inside src -f /etc/haproxy/inside.lst
    acl slow sc0_http_req_rate lt 21  # in ten seconds
    http-request allow if { path -i -m end .css .js }
    http-request track-sc0 src,ipmask(24,64) unless inside
    http-request tarpit unless slow
    http-request deny if { sc_conn_cur(0) gt 10 }
"""


def test_haproxy_joins_a_table_a_key_and_a_number():
    write("inside.lst", "# ours\n10.0.0.0/8\n")
    policy, notes = imported(HAPROXY)
    [limit] = policy.limits
    assert (str(limit.rate), limit.status, limit.ipv4_prefix) == ("20/10s", 500, 24)
    assert applying(policy, "/", "/a.CSS", request("/", client_ip="10.1.1.1")) == ["web", "", ""]
    assert "gateway.conf:9: left out: a rule with the fetch `sc_conn_cur`" in notes


@pytest.mark.parametrize(
    ("config", "edits", "changes"),
    [
        (KONG, ["shop-minute.rate=90"], {"minute: 60, hour": "minute: 90, hour"}),
        (KONG, ["login.rate=9/minute"], {"second: 2": "minute: 9"}),
        (KONG, ["files.rate=20/minute"], {"[10]": "[20]", "[30]": "[60]"}),
        (ENVOY, ["all.burst=9"], {"max_tokens: 50": "max_tokens: 9"}),
        (
            ENVOY,
            ["all.rate=90/minute"],
            {"max_tokens: 50": f"tokens_per_fill: 90\n{' ' * 16}max_tokens: 50", "0.1s": "60s"},
        ),
        (
            SERVICE,
            ["keys.rate=9/hour"],
            {"MINUTE, requests_per_unit: 60": "HOUR, requests_per_unit: 9"},
        ),
        (
            HAPROXY,
            ["web.rate=50/minute", "web.expire=2m"],
            {"lt 21": "lt 51", "10000": "1m", "30s": "2m"},
        ),
    ],
    ids=lambda each: each[0] if isinstance(each, list) else "",
)
def test_numbers_go_back_and_nothing_else_changes(config, edits, changes):
    write("inside.lst", "10.0.0.0/8")
    imported(config)
    for old, new in changes.items():
        config = config.replace(old, new)
    assert patched(*edits) == config


SHARED = """
_format_version: "3.0"
services:
  - name: a
    routes: [{name: a, paths: [/a]}]
    plugins: [&limit {name: rate-limiting, config: {minute: 5}}]
  - {name: b, routes: [{name: b, paths: [/b]}], plugins: [*limit]}
"""


@pytest.mark.parametrize(
    ("config", "edit", "says"),
    [
        (KONG, "login.rate=25/10s", "so not 25/10s; the nearest is 150/minute"),
        (KONG, "shop-minute.rate=1000", "the nearest is 1000/hour"),
        (KONG, "login.enabled=false", "kong takes back only numbers"),
        (SHARED, "a.rate=9", "so change both alike"),
        (SERVICE, "keys.rate=9/month", "the nearest is 9/30d"),
        (TRAEFIK["yaml"], "slow.algorithm=token_bucket", "its `algorithm` is not that of the"),
    ],
    ids=lambda each: each[:20],
)
def test_what_a_gateway_cannot_enforce_is_refused(config, edit, says):
    imported(config)
    result = exported(edit)
    assert (result.code, result.out) == (2, "") and says in result.err


def test_haproxys_other_denials_are_not_the_limits_refusals():
    imported(
        """frontend web
    stick-table type ip size 1m store http_req_rate(10s)
    http-request track-sc0 src
    http-request deny if { sc_http_req_rate(0) gt 20 }
    http-request deny if { path_beg /admin }
"""
    )
    statuses = [("/admin", 403), *[("/", 200)] * 19, ("/", 403), ("/admin", 403)]
    records = [request(path, status=e, at=n / 100) for n, (path, e) in enumerate(statuses)]
    log = write("log", native(*records))
    found = cli(
        "simulate", log, "-p", "policy.yaml", "--log-format", "auto", "--format", "json"
    ).json
    assert (found["limited"], found["observed_limited"], found["agreement"]) == (2, 1, 1)
