"""Checks an installed wheel: it holds every tracked file, and its command and API work."""

import json
import subprocess
import sys
import tomllib
from importlib.resources import files
from pathlib import Path

import gateaudit

checkout = Path(sys.argv[1])
project = tomllib.loads((checkout / "pyproject.toml").read_text("utf-8"))
folders = project["tool"]["setuptools"]["package-dir"].values()
tracked = subprocess.check_output(["git", "ls-files", *folders], cwd=checkout, text=True).split()
installed = Path(str(files("gateaudit")))
assert tracked and checkout not in installed.parents
missing = [name for name in tracked if not (installed / name.removeprefix("api/")).is_file()]
assert not missing, f"the wheel lacks {missing}"

command = Path(sys.executable).with_name("gateaudit")
log = installed / "sample_logs" / "bcs.jsonl.gz"
audit = subprocess.run(
    [command, "audit", log, "--policy", "bcs", "--format", "json", "--output", "report.html"],
    stdout=subprocess.PIPE,
    check=False,
)
assert audit.returncode == 1
assert json.loads(audit.stdout)["rules"]["leak.field"]["status"] == "fail"
assert "leak.field" in Path("report.html").read_text("utf-8")

with gateaudit.open_logs(log, policy="bcs") as logs:
    result = logs.audit()
assert result.exit_code == 1 and result.rules["leak.field"].violations > 0
print(f"The wheel holds all {len(tracked)} files, and audits the sample.")
