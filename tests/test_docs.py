"""The manual's commands, policies and programs are run, and its lists are complete."""

import gzip
import os
import re
import shlex
from pathlib import Path

import pytest
import typer.main
import yaml

from gateaudit.audit.loading import load_policy
from gateaudit.audit.rules.base import Rule
from gateaudit.audit.rules.registry import KINDS
from gateaudit.cli.main import app
from gateaudit.ingest.formats.definition import Definition
from gateaudit.policies.limits import ALGORITHM_KEYS, Limit
from gateaudit.policies.loader import preset_names
from gateaudit.policies.match import Match
from gateaudit.replay.algorithms.registry import ALGORITHMS
from gateaudit.store.schema import INNER_COLUMNS, STORED_COLUMNS
from tests.helpers import ROOT, cli, native, process, write

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def manual(name):
    return (ROOT / "docs" / f"{name}.md").read_text("utf-8")


def blocks(text):
    return re.findall(r"^```(\w+)\n(.*?)^```", text, re.S | re.M)


def access_log():
    """Ten minutes under 60 a minute for each key, in which one caller is often refused."""
    records, answer = [], {"response_headers": {"X-Request-Id": "a"}, "response_body": {"a": 1}}
    for minute in range(10):
        for caller, count in (("busy", 63 + minute % 4), ("steady", 40), ("quiet", 5)):
            records += [
                {"at": minute * 60 + n * (0.3 + minute / 20), "caller": caller, **answer}
                | {"status": 200 if n < 60 else 429, "path": f"/api/{len(records) + n}"}
                for n in range(count)
            ]
    return native(*sorted(records, key=lambda each: each["at"]))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_runs_and_its_links_lead_somewhere(page):
    write("access.log", access_log())
    text = page.read_text("utf-8")
    for language, code in blocks(text):
        if language == "yaml" and (named := re.match(r"# (\S+\.yaml)\n", code)):
            write(named[1], code)
            if "mapping" not in named[1]:
                assert cli("policy", "check", named[1]).code == 0, code
        elif language == "yaml":
            assert isinstance(yaml.safe_load(code), dict)
        elif language == "python":
            exec(code, {})
        elif language == "sh":
            for line in re.findall(r"^gateaudit (.*)", code, re.M):
                result = cli(*shlex.split(line))
                assert result.code == 0, f"{line}\n{result.out}{result.err}"
    prose = re.sub(r"^```.*?^```", "", text, flags=re.S | re.M)
    for target, anchor in re.findall(r"\]\(([\w./-]+)#?([\w-]*)\)", prose):
        assert (page.parent / target).exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", (page.parent / target).read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w ]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_ci_jobs_commands_run():
    write("logs/access.log.gz", gzip.compress(access_log().encode()))
    write("policy.yaml", blocks(manual("ci"))[0][1])
    write("baseline.json", '{"version": 1, "findings": []}')
    lines = re.findall(r"- (?:run: )?gateaudit (.*)", manual("ci"))
    assert [cli(*shlex.split(line)).code for line in lines] == [0, 0]
    assert all(map(Path.exists, map(Path, ["audit.sarif", "audit.xml", "$GITHUB_STEP_SUMMARY"])))


def test_the_example_format_is_a_valid_definition():
    code = next(code for language, code in blocks(manual("architecture")) if language == "yaml")
    assert Definition.model_validate(yaml.safe_load(code)).name == "acme"


def test_the_manual_names_every_rule_setting_algorithm_and_column():
    in_presets = {rule for name in preset_names() for rule in load_policy(name).rules}
    settings = {key for kind in KINDS.values() for key in kind.model_fields}
    algorithm_keys = set(ALGORITHM_KEYS)
    for page, names in {
        "rules": {*KINDS, *in_presets, *settings} - set(Rule.model_fields) - {"message"},
        "replay": {*ALGORITHMS, *algorithm_keys},
        "policies": {*Limit.model_fields, *Match.model_fields} - algorithm_keys,
        "store": set(STORED_COLUMNS) - set(INNER_COLUMNS),
    }.items():
        assert [name for name in names if not re.search(f"`{name}[`:]", manual(page))] == []


def commands(group, prefix=()):
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, (*prefix, name))
        else:
            yield (*prefix, name), command


def test_every_command_has_an_example_of_its_own_options():
    for names, command in commands(typer.main.get_command(app)):
        example = re.search(rf"Example: gateaudit {' '.join(names)}(.*)", command.help)
        assert example, names
        options = {option for parameter in command.params for option in parameter.opts}
        assert set(re.findall(r" (--[\w-]+)", example[1])) <= options


@pytest.mark.parametrize(
    ("typed", "offered"),
    [("sim", "simulate"), ("audit --policy b", "bcs"), ("audit --ba", "--baseline")],
)
def test_the_shell_completes(typed, offered):
    asking = {
        "_GATEAUDIT_COMPLETE": "complete_bash",
        "COMP_WORDS": f"gateaudit {typed}",
        "COMP_CWORD": str(len(typed.split())),
    }
    assert offered in process(env=os.environ | asking).out.split()
