import csv
import json
import re
import shutil

import pytest

from tests.helpers import CASES, cli

REPORTED = sorted(each.name for each in (CASES / "reported").iterdir())


def value_at(report, path):
    for key in path.split("/"):
        report = report[key]
    return report


def as_value(text):
    return float(text) if re.fullmatch(r"-?\d+(\.\d+)?", text) else text or None


def unmet(expected, result):
    """The expectations that the result does not meet."""
    text = result.out + result.err

    def figures(wanted):
        return [(value_at(result.json, path), value) for path, value in wanted.items()]

    tests = {
        "exit": lambda codes: result.code in codes,
        "says": lambda pattern: result.code != 2 and re.search(pattern, text),
        "omits": lambda pattern: result.code != 2 and not re.search(pattern, text),
        "rows": lambda rows: (
            [list(map(as_value, row)) for row in csv.reader(result.out.splitlines()[1:])] == rows
        ),
        "json": lambda wanted: all(found == value for found, value in figures(wanted)),
        "json_min": lambda wanted: all(found >= value for found, value in figures(wanted)),
        "json_max": lambda wanted: all(found <= value for found, value in figures(wanted)),
        "any": lambda choices: any(not unmet(each, result) for each in choices),
    }
    return {kind: wanted for kind, wanted in expected.items() if not tests[kind](wanted)}


@pytest.mark.parametrize("name", REPORTED)
def test_a_reported_fault_stays_fixed(name):
    folder = CASES / "reported" / name
    shutil.copytree(folder, ".", dirs_exist_ok=True)
    for run in json.loads((folder / "case.json").read_text())["runs"]:
        result = cli(*run["command"])
        assert unmet(run["expect"], result) == {}, result.err
