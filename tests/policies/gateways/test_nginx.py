from pathlib import Path

import pytest

from gateaudit.audit.loading import load_policy
from gateaudit.store.hashing import fingerprint_of
from tests.helpers import cli, write
from tests.policies.gateways.importing import applying, exported, imported, patched, request

ZONE = "limit_req_zone $binary_remote_addr zone=api:1m rate=5r/s;\n"
USE = "limit_req zone=api burst=2;"
RANDOM = "Zq8xK2mVb7NwT4pLr9YcH3dF"


@pytest.mark.parametrize(
    ("config", "says"),
    [
        (f"{ZONE} server {{ {USE}\n include snippets/gone.conf; }}", ":3: cannot read the include"),
        (f"server {{\n {USE} }}", ":2: left out: the zone api is not defined"),
        (ZONE.replace("5r/s", "${RATE}") + USE, ":1: left out: the zone api has no plain"),
        (f"{ZONE} limit_req zone=api burst=2\n proxy_pass http://a;", ":2: left out: this `limit"),
        (f"{ZONE} {USE}\n access_by_lua_block {{ ngx.exit(429) }}", ":3: left out: a limit in Lua"),
        (f"{ZONE} {USE}\n access_by_lua_file a.lua;", ":3: the code of `access_by_lua_file`"),
        (f"{ZONE} {USE}\n if ($host = $a) {{ return 403; }}", ":3: an `if` with a comparison"),
        (f"{ZONE} location ~ (?<!a)b {{ {USE} }}", ":2: left out: a location with a regular"),
        (f"{ZONE} location / {{ return 200; {USE} }}", ":2: this `limit_req` meets no request"),
        (ZONE, ":1: the zone api is applied nowhere"),
        (
            "http { limit_req_zone $who zone=api:1m rate=1r/s;\n"
            f"server {{ set_by_lua_block $who {{ return '}}' }} {USE} }} }}",
            ":2: left out: 'api' depends on $who",
        ),
        (
            "limit_req_zone $who zone=api:1m rate=1r/s;\n"
            f"location / {{ auth_request_set $who $upstream_http_user; {USE} }}",
            ":2: $who is still empty when limits are applied",
        ),
    ],
)
def test_what_cannot_be_expressed_is_listed_in_the_file_and_on_stderr(config, says):
    _, notes = imported(config)
    assert f"gateway.conf{says}" in notes
    assert f"gateway.conf{says}" in Path("policy.yaml").read_text()


def test_no_secret_reaches_the_policy_and_its_holder_is_still_told_apart():
    config = f"""
        log_format drain 'token=hunter2222 {RANDOM} $remote_addr $msec "$request" $status';
        map $http_x_api_key $plan {{ default free; partner-one paid; }}
        map $http_x_inside $outside {{ default 1; letmein 0; }}
        map $http_authorization $robot {{ default 0; "~^Bearer opensesame" 1; }}
        map $plan$outside$robot $key {{ free10 $binary_remote_addr; }}
        limit_req_zone $key zone=api:1m rate=1r/s;
        server {{ proxy_set_header Authorization "Basic dG9wOnNlY3JldA==";  {USE}
            location /hook/{RANDOM} {{ limit_req zone=api burst=9; }} }}
    """
    policy, notes = imported(config)
    for secret in ("hunter2222", RANDOM, "partner-one", "letmein", "opensesame", "dG9wOnNlY3JldA"):
        assert secret not in Path("policy.yaml").read_text() + notes
    assert "for a secret; the policy takes any value" in notes
    senders = [{"X_Api_Key": "partner-one"}, {"X_Api_Key": "other"}, {"X_Inside": "letmein"}, {}]
    assert applying(policy, *(request("/", **each) for each in senders)) == ["", "api", "", "api"]


def test_a_path_with_a_hidden_segment_is_still_placed():
    config = rf"""{ZONE} location /a/ {{ {USE} }} location /a/ex {{ }} location ~ /\. {{ }}
        location ~ [A-Z]F$ {{ }}"""
    paths = [f"/a/{RANDOM}", f"/a/{RANDOM[:-2]}AF", f"/a/ex{RANDOM}", f"/a/{RANDOM}/.git"]
    assert applying(imported(config)[0], *paths) == ["api", "", "", ""]


def test_a_copied_config_reads_its_own_includes_and_not_this_machines():
    write("repo/sites-enabled/api", "server { include snippets/limit.conf; }")
    write("repo/snippets/limit.conf", USE)
    main = f"http {{ {ZONE} include /etc/nginx/mime.types; include /etc/nginx/sites-enabled/*; }}"
    policy, notes = imported(main, name="repo/nginx.conf")
    assert [each.name for each in policy.limits] == ["api"]
    assert "cannot read the include /etc/nginx/mime.types" in notes
    site = Path("repo/sites-enabled/api").read_text()
    assert imported(site, write("zones.conf", ZONE), name="repo/sites-enabled/api")[0].limits


def test_the_output_of_nginx_T_is_read_as_its_files():
    dump = f"""nginx: configuration file /etc/nginx/nginx.conf test is successful
# configuration file /etc/nginx/nginx.conf:
http {{ {ZONE} include conf.d/*.conf; }}
# configuration file /etc/nginx/conf.d/a.conf:
server {{ location /a {{ include /etc/nginx/limit; }} }}
# configuration file /etc/nginx/limit:
{USE}
"""
    assert applying(imported(dump)[0], "/a", "/b") == ["api", ""]
    assert patched("api.burst=7") == dump.replace("burst=2", "burst=7")


REDIRECT = "server { listen 80; server_name a.test; location / { return 301 https://a.test; } }"


def test_a_log_without_hosts_is_taken_to_be_of_the_only_server_with_limits():
    config = f"http {{ {ZONE} {REDIRECT} server {{ listen 443; server_name a.test; {USE} }} }}"
    policy, notes = imported(config + "server { listen 443; server_name b.test; }")
    assert applying(policy, request("/", host=None)) == ["api"]
    assert applying(policy, "a.test/", "b.test/") == ["api", ""]
    assert "without $host in the log" in notes


def test_servers_with_different_limits_need_the_host_or_a_choice():
    servers = [
        f"server {{ server_name {e}.test; limit_req zone=api burst={ord(e)}; }}" for e in "ab"
    ]
    policy, notes = imported(ZONE + "".join(servers))
    assert "--server" in notes
    assert applying(policy, "b.test/", request("/", host=None)) == ["api-2", "api? api-2?"]
    [limit] = imported(ZONE + "".join(servers), "--server", "b.test")[0].limits
    assert (limit.burst, limit.match.host) == (ord("b"), ())


@pytest.mark.parametrize(
    ("lines", "status"),
    [
        ("error_page 503 =429 /slow;", 429),
        ("error_page 503 = @slow; location @slow { return 429 'wait'; }", 429),
        ("error_page 503 @slow; location @slow { return 429 'wait'; }", 503),
        ("error_page 502 =429 /slow; limit_req_status 444;", 444),
    ],
)
def test_a_refusal_has_the_status_that_is_logged(lines, status):
    assert imported(f"{ZONE} server {{ {USE} {lines} }}")[0].limits[0].status == status


def test_connections_and_many_named_keys():
    names = "".join(f"key-{n} client{n};" for n in range(9))
    config = f"""map $http_apikey $client {{ {names} }}
        limit_req_zone $client zone=api:1m rate=1r/s; limit_conn_zone $server_name zone=busy:1m;
        {USE} limit_conn busy 20; limit_conn_status 429;"""
    api, busy = imported(config.replace("limit_conn busy", "server_name a; limit_conn busy"))[
        0
    ].limits
    assert (api.key, busy.stacking) == (("header:Apikey",), "in_order")
    assert f"sha256:{fingerprint_of('key-8')}" in api.match.header["Apikey"]
    assert (busy.key, busy.max, busy.status) == (("global",), 20, 429)


@pytest.mark.parametrize(
    ("config", "says"),
    [
        ("http {\n server {", "gateway.conf:2: not a valid nginx config: unexpected end"),
        (
            f"{ZONE}location / {{\n limit_req zone=api }}",
            'gateway.conf:3: not a valid nginx config: this does not end in ";"',
        ),
        ("include gateway.conf;", "go past the limit of 40 levels"),
        ("just some words", "is not a config of nginx, Envoy"),
        ("a: {b: 1}", "is not a config of nginx, Envoy"),
    ],
)
def test_a_broken_config_is_an_error_that_names_the_place(config, says):
    result = cli("policy", "import", write("gateway.conf", config), "--output", "policy.yaml")
    assert (result.code, Path("policy.yaml").exists()) == (2, False) and says in result.err


def test_an_import_does_not_replace_one_of_the_configs_files():
    write("zones.conf", ZONE)
    result = cli("policy", "import", write("a.conf", "include zones.conf;"), "-o", "zones.conf")
    assert (result.code, Path("zones.conf").read_text()) == (2, ZONE)


TWO_BURSTS = f"""\ufeff{ZONE}server {{\t# caf\u00e9 \\
\tlocation /a {{ limit_req  zone=api  burst=2  nodelay ; }}
\tlocation /b {{
\t\tlimit_req zone=api;
\t}}
}}""".replace("\n", "\r\n")


@pytest.mark.parametrize(
    ("edits", "old", "new"),
    [
        (["api.rate=25/10s"], "rate=5r/s", "rate=150r/m"),
        (["api-b.rate=9"], "rate=5r/s", "rate=9r/s"),
        (["api.burst=0"], "  burst=2", ""),
        (["api.delay=1"], "nodelay", "delay=1"),
        (["api-b.burst=4", "api-b.nodelay=true"], "zone=api;", "zone=api burst=4 nodelay;"),
        (["api-b.enabled=false"], "\t\tlimit_req zone=api;\r\n", ""),
    ],
)
def test_the_diff_changes_the_numbers_and_not_a_byte_more(edits, old, new):
    imported(TWO_BURSTS)
    assert patched(*edits) == TWO_BURSTS.replace(old, new)


@pytest.mark.parametrize(
    ("change", "says"),
    [
        ("limits: [{name: api, rate: 100/hour}]", "so not 100/hour; the nearest is 2/minute"),
        ("limits: [{name: api, key: host}]", "its `key` is not that of the config"),
        ("limits: [{name: inner, enabled: false}]", "would inherit the limit of gateway.conf:3"),
        ("limits: [{name: new, key: ip, rate: 9/minute}]", "`like: nginx` with `burst: 8`"),
        ("limits: [{name: new, like: nginx, rate: 9/minute}]", "which variable names a caller"),
        ("limits: [{name: new, like: nginx, key: ip, rate: 1/s, penalty: 5s}]", "no `penalty`"),
        ("limits: [{name: n, like: nginx, key: ip, rate: 1/s, match: {tier: a}}]", "key `tier`"),
        (
            "identity: {caller: 'header:X-Key'}\ncallers: {0123456789abcdef: {limits: {api: 9/s}}}",
            "cannot compare the fingerprint",
        ),
    ],
)
def test_what_nginx_cannot_enforce_is_refused(change, says):
    inner = ZONE.replace("=api", "=inner")
    imported(f"{ZONE}{inner}server {{ {USE} location /a {{ limit_req zone=inner; }} }}")
    result = exported(policy=write("changed.yaml", f"extends: policy.yaml\n{change}"))
    assert (result.code, result.out) == (2, "") and says in result.err


def test_a_new_limit_keeps_the_inherited_ones_and_no_change_gives_no_diff():
    imported(f"{ZONE}server {{\n  {USE}\n  location /a {{ }}\n  location /b {{ }}\n}}\n")
    assert (exported().code, exported().out) == (0, "")
    new = "{name: a, like: nginx, key: 'query:page', rate: 1/s, match: {path_prefix: /a}}"
    patched(policy=write("changed.yaml", f"extends: policy.yaml\nlimits: [{new}]"))
    found = applying(load_policy("gateway.conf"), "/a?page=1", "/a", "/b?page=1")
    assert found == ["api a", "api", "api"]


def test_the_diff_names_the_file_behind_a_link():
    write("sites-available/api", f"server {{ {USE} }}\n")
    Path("sites-enabled").mkdir()
    Path("sites-enabled/api").symlink_to("../sites-available/api")
    imported(f"http {{ {ZONE} include sites-enabled/*; }}")
    patched("api.burst=3")
    assert "burst=3" in Path("sites-available/api").read_text()
