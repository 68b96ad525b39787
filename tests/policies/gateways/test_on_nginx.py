"""The import and the export, held against a real nginx."""

import random
import re
import signal
import subprocess
from pathlib import Path

import pytest

from gateaudit.audit.loading import load_policy
from gateaudit.audit.opening import open_snapshot
from gateaudit.replay.whatif.simulate import simulate
from tests.helpers import cli, free_port, read_csv, wait_for, write
from tests.policies.gateways.importing import patched
from tests.policies.gateways.live import MAIN, PASS, TEMPORARY, Request, command, running, send

LOG = """
    log_format own '$remote_addr $msec $request_time "$request" $status $host '
        '"$http_x_api_key" "$http_x_plan" "$http_x_real_ip" $limit_req_status';
    access_log access.log own;
"""
VARIABLES = r"""
    geo $inside { default 0; 127.0.1.0/24 1; 127.0.1.4/30 0; 127.0.1.5 1; }
    geo $block { ranges; default a; 127.0.1.1-127.0.1.4 b; }
    map $inside $outsider { 0 $binary_remote_addr; 1 ""; }
    map $request_method $writer { default ""; POST $binary_remote_addr; ~^(PUT|DELETE)$ all; }
    map $uri $area { default ""; /a one; ~^/a/b two; ~*\.csv$ $http_x_api_key; }
    map $http_x_api_key $client { "" $binary_remote_addr; default $http_x_api_key; }
    map $http_x_api_key $named { default ""; key_first one; key_second two; }
    map $http_x_plan $free { default $binary_remote_addr; gold ""; ~^silv ""; }
    map "$request_method:$uri" $mixed { ~^POST:/a/ $remote_addr; GET:/c get; ~:/c/d$ any; }
    map $inside:$http_x_plan $both { 0:gold gold; ~^1: $binary_remote_addr; }
    map $request_uri $asked { ~[?&]page=2 $binary_remote_addr; ~^/c $host; }
    map $host $site { hostnames; *.one.test wild; two.test $uri; }
    map $uri $folder { ~^/(a|c)/(?<inner>[^/]+) $inner; ~^/(b+)$ top-$1; }
    map $request_uri $number { ~page=(\d) $1; }
    map $remote_addr $network { ~^(\d+\.\d+\.\d+)\. $1; }
    geo $http_x_real_ip $far { default 1; 10.4.0.0/14 ""; 10.5.0.1 2; }
    map $arg_page $paged { "" ""; 1 ""; default $arg_page; }
"""
KEYS = [
    *("$binary_remote_addr", "$http_x_api_key", "$server_name", "$host$uri", "$request_uri"),
    *("$outsider", "$writer", "$area", "$client", "$named", "$free", "$mixed", "$both", "$asked"),
    *("$site", "$paged", "$block", "$http_x_plan$http_x_api_key", "$outsider$free", "$chosen"),
    *("$folder", "$number", "$network", "$far"),
]
SEGMENTS = ["a", "b", "c", "d", "ab", "x.csv", "X.CSV"]
REGEXES = [r"~ \.csv$", r"~* \.csv$", "~ ^/(a|c)/b", "~ /d", "~ ^/a/(?!b)", '~ "^/[a-c]{2}$"']
STEPS = [
    "return 204;",
    "internal;",
    "if ($request_method = DELETE) { return 405; }",
    "if ($http_x_plan ~* ^GOLD) { return 403; }",
    "set $chosen $http_x_plan;",
    'if ($inside) { set $chosen ""; }',
    "if ($request_method !~ ^(GET|HEAD)$) { set $chosen $uri; }",
    "rewrite ^/a/b /final last;",
    "rewrite /c$ /elsewhere redirect;",
    "try_files /absent @named;",
]
NAMES = ["one.test", "*.one.test", "two.test .three.test", r"~^t\w+\.test$", "www.*"]
HOSTS = ["one.test", "www.one.test", "two.test", "a.three.test", "ten.test", "www.x", "other"]
ZONES = 4


def limit_lines(rng, chance):
    zones = rng.sample(range(ZONES), rng.choice([1, 1, 2])) if rng.random() < chance else []
    return " ".join(f"limit_req zone=z{n} burst=<{n}>{rng.choice('12')} nodelay;" for n in zones)


def locations(rng, stem, depth, taken, steps):
    for _ in range(rng.randrange(2, 6) if not depth else rng.randrange(3 - depth)):
        path = stem.rstrip("/") + "/" + "/".join(rng.choices(SEGMENTS[:4], k=rng.choice([1, 1, 2])))
        path += rng.choice(["", "/"])
        modifier = rng.choice(["", "", "^~", "=", "~"])
        opening = rng.choice(REGEXES) if modifier == "~" else f"{modifier} {path}"
        if (name := (modifier == "=", opening.split()[-1])) not in taken:
            taken.add(name)
            inner = locations(rng, path, depth + 1, set(), steps) if modifier in ("", "^~") else ()
            step = rng.choice(steps) if rng.random() < 0.3 else ""
            own = [limit_lines(rng, 0.5), step, PASS * (rng.random() < 0.7), *inner]
            yield f"location {opening} {{ {' '.join(own)} }}\n"


def random_config(rng, port, steps=STEPS):
    """`<N>` stands for the digits that make zone N's numbers too high to matter."""
    keys = rng.sample(KEYS, ZONES)
    zones = [f"limit_req_zone {key} zone=z{n}:1m rate=1r/m;" for n, key in enumerate(keys)]
    names = rng.sample(NAMES, rng.choice([1, 1, 2, 3]))
    default = rng.randrange(len(names) + 1)
    servers = [
        f"""server {{ listen 127.0.0.1:{port} {"default_server" * (n == default)};
            server_name {name}; set $chosen $binary_remote_addr; {limit_lines(rng, 0.5)}
            location = /final {{ {limit_lines(rng, 0.7)} }}
            location @named {{ {limit_lines(rng, 0.7)} }}
            {"".join(locations(rng, "", 0, set(), steps))} }}"""
        for n, name in enumerate(names)
    ]
    inner = [TEMPORARY, LOG, VARIABLES, *zones, limit_lines(rng, 0.5), *servers]
    return f"{MAIN} master_process off;\nhttp {{\n" + "\n".join(inner) + "\n}"


def random_request(rng):
    path = "/" + "/".join(rng.choices(SEGMENTS, [4, 3, 3, 2, 1, 1, 1], k=rng.choice([1, 1, 2, 3])))
    headers = {
        "Host": rng.choice(HOSTS),
        "X-Api-Key": rng.choice(["key_first", "key_second", "key_third", None]),
        "X-Real-IP": rng.choice(["10.3.0.1", "10.5.0.1", "10.7.9.9", None]),
        "X-Plan": rng.choice(["gold", "Gold", "silver", "free", None]),
    }
    return Request(
        rng.choice(["", "", "", "/"]) + path + rng.choice(["", "", "", "/", "?page=1", "?page=2"]),
        rng.choice(["GET", "GET", "POST", "PUT", "DELETE"]),
        {name: value for name, value in headers.items() if value},
        f"127.0.{rng.randrange(2)}.{rng.randrange(3, 7)}",
    )


def only(zone, config):
    for number in range(ZONES):
        config = config.replace(f"<{number}>", "" if number == zone else "999")
    return config


@pytest.mark.parametrize("seed", [0, 1, 2, 3, 4, 5, 7, 8])
def test_each_zone_of_a_random_config_applies_where_it_does_in_nginx(nginx_program, seed):
    """With one zone tight at a time, its refusals show which requests it met, under which key."""
    rng, port = random.Random(seed), free_port()
    config = random_config(rng, port)
    requests = [each for _ in range(70) for each in [random_request(rng)] * 3]
    refused, policies = [], []
    for zone in range(ZONES):
        write("access.log", "")
        policies.append(load_policy(write("nginx.conf", only(zone, config))))
        with running(nginx_program, port):
            refused.append([send(port, each) == 503 for each in requests])
    assert any(map(any, refused)) and not any(each.left_out for each in policies)
    with open_snapshot(["access.log"], policies=policies, limits_only=True) as snapshot:
        for zone, policy in enumerate(policies):
            decisions = simulate(snapshot, policy).decisions().read_all()["limited"].to_pylist()
            wrong = [
                e for e, a, b in zip(requests, decisions, refused[zone], strict=True) if a != b
            ]
            assert not wrong, f"z{zone}"


SITE = """\
server {{
    listen 127.0.0.1:{port};
    limit_req_status 429;
    limit_req zone=tenants burst=30 nodelay;  # for all

    location /api/ {{ {backend} }}
    location = /login {{
        limit_req zone=logins burst=20 nodelay;
        {backend}
    }}
}}
"""
ODD_NAME = 'a "b"; $c {d} \\'
CHANGED = f"""
extends: policy.yaml
limits:
  - {{name: tenants, rate: 2/minute, burst: 6}}
  - {{name: writes, like: nginx, key: ip, rate: 1/minute, burst: 4, nodelay: true, status: 429,
     match: {{method: POST, path: /api/orders/**, exclude: {{ip: 127.0.0.3}}}}}}
callers:
  '{ODD_NAME}': {{limits: {{tenants: {{burst: 15}}}}}}
  staff: {{limits: {{tenants: unlimited}}}}
  127.0.0.2: {{limits: {{logins: {{burst: 1}}}}}}
"""


def test_a_change_goes_round_and_the_reloaded_nginx_refuses_as_predicted(nginx_program):
    rng, port = random.Random(1), free_port()
    write("conf.d/site.conf", SITE.format(port=port, backend=PASS))
    write(
        "nginx.conf",
        f"""{MAIN}
http {{
    {TEMPORARY}
    log_format own escape=json '{{"msec":"$msec","request_time":"$request_time","status":"$status",'
        '"remote_addr":"$remote_addr","request":"$request","who":"$http_x_tenant"}}';
    access_log access.log own;
    limit_req_zone $http_x_tenant zone=tenants:1m rate=1r/m;
    limit_req_zone $binary_remote_addr zone=logins:1m rate=1r/m;
    include conf.d/*.conf;
}}
""",
    )
    requests = [
        Request(
            rng.choice(["/api/orders", "/api/orders/7", "/api/items", "/login"]),
            rng.choice(["GET", "POST"]),
            {"X-Tenant": rng.choice(["acme", "Staff", "staff", ODD_NAME])},
            f"127.0.0.{rng.randrange(1, 4)}",
        )
        for _ in range(170)
    ]
    with running(nginx_program, port) as server:
        before = [send(port, each) == 429 for each in requests]
        wait_for(lambda: Path("access.log").read_text().count("\n") == len(requests))
        assert cli("policy", "import", "nginx.conf", "--output", "policy.yaml").code == 0
        assert (
            cli("simulate", "access.log", "-p", "policy.yaml", "--format=json").json["agreement"]
            == 1
        )
        changed = write("changed.yaml", CHANGED)
        assert cli("simulate", "access.log", "-p", changed, "--decisions", "d.csv").code == 0
        diff = cli("policy", "export", changed, "--into", "nginx.conf")
        subprocess.run(["patch", "-p1"], input=diff.out.encode(), check=True)
        subprocess.run([*command(nginx_program), "-t"], check=True)
        server.send_signal(signal.SIGHUP)
        wait_for(
            lambda: "exited with code" in (text := Path("error.txt").read_text()) or "emerg" in text
        )
        after = [send(port, each) == 429 for each in requests]
    assert after == [each["limited"] == "true" for each in read_csv("d.csv")] != before
    assert {each["limit"] for each in read_csv("d.csv")} == {"", "tenants", "writes", "logins"}
    assert "# for all" in Path("conf.d/site.conf").read_text()


NEW_LIMITS = [
    "key: ip",
    "key: global, match: {path: /a/**}",
    "key: [ip, path], match: {method: [POST, PUT], exclude: {ip: 127.0.1.6/31}}",
    "key: 'header:X-Api-Key', match: [{path_regex: 'csv$'}, {header: {X-Plan: 'g*'}}]",
    "key: ['header:X-Plan', 'header:X-Api-Key'], match: {host: '*.test', exact_path: [/a, /c]}",
    "key: 'header:X-Plan', without_key: ip, match: {unless: {query: {page: '2'}}}",
]


@pytest.mark.parametrize("seed", range(len(NEW_LIMITS)))
def test_a_new_limit_in_a_random_config_refuses_as_predicted(nginx_program, seed):
    rng, port = random.Random(10 + seed), free_port()
    config = re.sub(r"<\d>", "", random_config(rng, port, steps=STEPS[4:7]))
    requests = [each for _ in range(70) for each in [random_request(rng)] * 2]
    new = f"{{name: new, like: nginx, rate: 1/minute, nodelay: true, {NEW_LIMITS[seed]}}}"
    write("nginx.conf", config)
    changed = write("changed.yaml", f"extends: nginx.conf\nlimits: [{new}]")
    with running(nginx_program, port):
        # nginx's redirect to a final slash comes before any limit.
        requests = [each for each in requests if send(port, each) != 301]
    write("access.log", re.sub(r'.*" 301 .*\n', "", Path("access.log").read_text()))
    assert cli("simulate", "access.log", "-p", changed, "--decisions", "d.csv").code == 0
    patched(policy=changed, into="nginx.conf")
    with running(nginx_program, port):
        refused = [send(port, each) == 503 for each in requests]
    assert refused == [each["limited"] == "true" for each in read_csv("d.csv")]
    assert "new" in {each["limit"] for each in read_csv("d.csv")}
