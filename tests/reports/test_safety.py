"""No secret leaves a log, and a log's text stays text."""

import base64
import json
import re
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import pyarrow.parquet as pq
import pytest
from markdown_it import MarkdownIt

from gateaudit.reports.audit_formats import ENDINGS
from tests.helpers import START, cli, combined, native, process, read_csv, write

CORE = "Zq81xK7vPw93mT5s"
OWN = f"key_{CORE}"
SECRETS = [f"bcs_{CORE}aa", f"sk_live_{CORE}bb", f"eyJhbGciOiJIUzI1NiJ9.{CORE}.c2ln", OWN]
SECRETS.append(f"AIza{CORE}{'Ab' * 9}c")
OUTPUTS = [f"--output=report{ending}" for ending in ENDINGS]


def planted(secret):
    error = {
        "error": {"code": secret, "message": secret, "correlationId": secret},
        secret: {"sign_url": secret},
    }
    headers = {
        secret: secret,
        "Cookie": f"sid={secret}",
        "Origin": f"https://{secret}.test",
        "Content-Type": f"text/{secret}",
    }
    warning = {
        "Warning": f"bad key {secret}",
        "Retry-After": secret,
        "X-RateLimit-Limit": secret,
        "X-Request-Id": secret,
    }
    records = [
        {"path": f"/api/v1/keys/{secret}/x?q={secret}&{secret}=1#{secret}"},
        {
            "path": f"https://ada:{secret}@api.example.com/?next=%2Fa%3Ftoken%3D"
            + secret.replace("_", "%5F")
        },
        {"path": f"/a;jsessionid={secret}?password={secret}", "request_id": secret, "tier": secret},
        {"method": secret, "host": secret, "client_ip": secret, "caller": secret},
        {"status": 500, "response_body": error, "response_headers": headers | warning},
        {"response_body": json.dumps(error)[:-9], "response_headers": warning},
        {
            "response_body": {"text": json.dumps(error)},
            "request_body": {"external_id": secret},
            "method": "POST",
        },
        {"request_headers": headers | {"Idempotency-Key": secret, "Mcp-Session-Id": secret}},
    ]
    return (
        native(*({"token": OWN} | each for each in records)) + f'{{"time": "{secret}"}}\n{secret}\n'
    )


def everything_written(*results):
    texts = [each.out + each.err for each in results]
    for path in Path().rglob("*"):
        if path.suffix == ".parquet":
            texts.append(str(pq.read_table(path).to_pylist()))
        elif path.is_file() and path.parent.name != "logs":
            texts.append(path.read_bytes().decode(errors="replace"))
    return "\n".join(texts).lower()


@pytest.mark.parametrize("secret", SECRETS)
def test_no_secret_reaches_the_store_or_any_output(secret):
    write("logs/native.jsonl", planted(secret))
    write(
        "logs/combined.log",
        combined(1).replace("- -", f"- {secret}").replace('"-"', f'"/?t={secret}"')
        + f"torn {secret}\n",
    )
    write(
        "logs/basic.jsonl",
        native(
            {
                "request_headers": {
                    "Authorization": "Basic "
                    + base64.b64encode(f"{secret}:{secret}".encode()).decode()
                }
            }
        ),
    )
    write("logs/unknown.txt", f"{secret} {secret}\n")
    results = [
        cli(
            "audit",
            "logs",
            "--store",
            "store",
            "--policy",
            "bcs",
            *OUTPUTS,
            "--violations",
            "hits.csv",
            "--write-baseline",
            "known.json",
        ),
        cli(
            "simulate",
            "--store",
            "store",
            "--policy",
            "bcs",
            "--forecast",
            "--decisions",
            "decisions.csv",
            "--format",
            "json",
        ),
        cli("simulate", "--store", "store", "--policy", "bcs", "--explain", "native.jsonl:3"),
        cli("query", "FROM requests", "--store", "store"),
        cli("export", "out.duckdb", "--store", "store"),
        cli("ingest", "logs/unknown.txt", "--store", "store"),
    ]
    stored = ("--store", "store", "--policy", "bcs", "--format", "json")
    questions = [["summary"], ["usage", "--by", "route"], ["why", "--caller", OWN], ["history"]]
    results += [cli(*each, *stored) for each in (*questions, ["diff", "--at", START + 4])]
    assert [each.code for each in results] == [1, 3, 3, 0, 0, 2, 3, 3, 3, 0, 3]
    written = everything_written(*results)
    assert "sign_url" in written and CORE.lower() not in written


def test_short_and_plain_secrets_in_the_places_where_secrets_go():
    url = "/login?password=hunter2&client_secret=hunter2&code=hunter2&X-Amz-Signature=hunter2"
    headers = {"Authorization": "Bearer hunter2", "Cookie": "hunter2", "X-Custom": "hunter2"}
    answer = {"Set-Cookie": "hunter2", "Warning": "rejected token=hunter2 and Bearer hunter2"}
    record = {
        "path": url,
        "request_headers": headers,
        "response_headers": answer,
        "request_body": "hunter2",
        "response_body": {"a": "hunter2"},
    }
    result = cli("audit", write("logs/log", native(record)), "--store", "store", *OUTPUTS)
    assert "leak.url" in result.out and "hunter2" not in everything_written(result)


HOSTILE = (
    "<img src=x onerror=alert(1)> ![a](http://e.test/a) [b](c) **d** | \x1b[31m \x07 [bold]e[/] "
    "]]> \u202e {0}"
)


@pytest.fixture
def hostile_audit():
    record = {
        "caller": HOSTILE,
        "request_id": "=1+1",
        "path": "/" + HOSTILE,
        "response_headers": {"Warning": HOSTILE},
    }
    log = write(
        "logs/@log", native(record, record | {"request_id": '-2,"x"\n', "path": "/?api_key=a"})
    )
    return cli(
        "audit",
        log,
        *OUTPUTS,
        "--violations",
        "hits.csv",
        "--fail-on",
        "warning",
        "--store",
        "store",
    )


class Tags(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attributes)

    def handle_data(self, data):
        self.text += data


def test_log_text_stays_text_in_html_and_markdown(hostile_audit):
    rendered = MarkdownIt("commonmark").enable("table").render(Path("report.md").read_text("utf-8"))
    for page in map(Tags, (Path("report.html").read_text("utf-8"), rendered)):
        assert "<img src=x onerror=alert(1)> ![a](http://e.test/a) [b](c) **d** |" in page.text
        assert not page.tags & {"img", "a", "script", "link"} and not page.attributes & {
            "src",
            "href",
        }
    assert "svg" in Tags(Path("report.html").read_text("utf-8")).tags


def test_log_text_stays_text_in_a_terminal_and_in_csv(hostile_audit):
    shown = hostile_audit.out + cli("query", "SELECT caller FROM requests", "--store", "store").out
    assert "[bold]e[/]" in shown and not re.search("[\x00-\x09\x0b-\x1f\u202e]", shown)
    assert {row["request_id"] for row in read_csv("hits.csv")} == {"'=1+1", '\'-2,"x" '}


def test_junit_and_sarif_are_what_gitlab_and_github_read(hostile_audit):
    cases = ElementTree.parse("report.xml").findall(".//testcase")
    assert len({each.get("name") for each in cases}) == len(cases) > 5
    assert ["<img src=x" in each.text for case in cases for each in case.findall("failure")] == [
        True,
        True,
    ]
    sarif = json.loads(Path("report.sarif").read_text())
    [run] = sarif["runs"]
    assert sarif["version"] == "2.1.0" and sarif["$schema"] and len(run["results"]) == 3
    for result in run["results"]:
        rule = run["tool"]["driver"]["rules"][result["ruleIndex"]]
        assert rule["id"] == result["ruleId"] and all(
            rule[key]["text"] for key in ("shortDescription", "fullDescription", "help")
        )
        assert (
            result["partialFingerprints"]["gateaudit/v1"]
            and "[b](c)" not in result["message"]["text"]
        )
        [location] = result["locations"]
        assert set(location["physicalLocation"]["region"]) == {
            "startLine",
            "startColumn",
            "endLine",
            "endColumn",
        }


def test_sarif_points_at_the_rule_in_the_policy_file():
    policy = write("ci/my policy.yaml", "version: 1\nrules:\n  leak.field: {fields: a}\n")
    sarif = cli(
        "audit",
        write("log", native({"response_body": {"a": 1}})),
        "--policy",
        policy,
        "--format",
        "sarif",
    ).json
    place = sarif["runs"][0]["results"][0]["locations"][0]["physicalLocation"]
    assert (place["artifactLocation"]["uri"], place["region"]["startLine"]) == (
        "ci/my%20policy.yaml",
        3,
    )


@pytest.mark.parametrize("secret", SECRETS[2:4])
def test_a_trace_shows_each_query_with_its_time_and_no_secret(secret):
    log = write("logs/log", planted(secret))
    result = process("audit", log, "--policy", "bcs", "--store", "store", "--trace-sql")
    assert len(re.findall(r"^-- [\d.]+ ms$", result.err, re.M)) > 20 and "hits_" in result.err
    hash_key = json.loads(Path("store/manifest.json").read_text())["hash_key"]
    assert CORE.lower() not in result.err.lower() and hash_key not in result.err
