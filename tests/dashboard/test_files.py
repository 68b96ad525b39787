"""What comes in as an upload, and what goes out to a spreadsheet."""

import csv
import json
import shutil
import subprocess
import sys
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest

from gateaudit.audit.loading import load_policy
from gateaudit.replay.whatif.edits import edit_policy
from gateaudit.reports.questions.gateway import Config, names_no_file
from gateaudit.reports.questions.warnings import Warnings
from gateaudit.reports.spreadsheet import to_xlsx
from tests.dashboard.screen import stored
from tests.helpers import CASES, native, require, write

NGINX = (CASES / "shop" / "nginx.conf").read_bytes()
RUSSIAN_LOCALE = """<oor:items xmlns:oor="http://openoffice.org/2001/registry">
<item oor:path="/org.openoffice.Setup/L10N">
<prop oor:name="ooSetupSystemLocale" oor:op="fuse"><value>ru-RU</value></prop>
</item></oor:items>"""
touched = []
sys.addaudithook(
    lambda event, values: (
        touched and event in ("open", "glob.glob", "os.scandir") and touched.append(str(values))
    )
)


def test_an_uploaded_config_gives_the_policy_and_the_diff_of_the_file():
    config, on_disk = Config.of_upload({"../nginx.conf": NGINX}), write("other/nginx.conf", NGINX)
    assert config.policy().limits == load_policy(on_disk).limits
    candidate = edit_policy(config.policy(), ["search.rate=45"])
    assert b"rate=45r/m" in config.diff_for(candidate)[0]
    assert config.diff_for(candidate) == Config((on_disk,)).diff_for(candidate)


@pytest.mark.parametrize(
    "config",
    [
        "http { include FOLDER/private/*.conf; include private/zone.conf; server { listen 80; } }",
        "frontend web\n  bind :80\n  stick-table type ip size 1k store http_req_rate(10s)\n"
        "  http-request track-sc0 src\n  acl listed src -f private/zone.conf\n"
        "  http-request deny if listed { sc_http_req_rate(0) gt 5 }\n",
    ],
    ids=["nginx", "haproxy"],
)
def test_an_uploaded_config_reaches_no_file(config):
    write(
        "private/zone.conf", "limit_req_zone $host zone=s3cr3t:1m rate=1r/s; limit_req zone=s3cr3t;"
    )
    upload = Config.of_upload({"gateway.conf": config.replace("FOLDER", str(Path.cwd())).encode()})
    touched.append("watching")
    try:
        policy = upload.policy()
        assert not [each for each in touched if "private" in each]
    finally:
        touched.clear()
    assert "s3cr3t" not in repr(policy) and "private/" in " ".join(policy.notes)


def test_a_log_format_from_a_viewer_names_no_file():
    write("format-%h", "$status")
    files = ["format-%h", "/etc/hostname", "format: format-%h", json.dumps({"format": "a/$b"})]
    texts = ["combined", "$remote_addr $status", "%h %>s", "format: haproxy\nrequest_captures: [a]"]
    assert not any(map(names_no_file, files)) and all(map(names_no_file, texts))


def test_a_workbook_keeps_cyrillic_long_ids_and_columns_under_a_semicolon_locale():
    soffice = require(shutil.which("soffice"), "LibreOffice")
    text, long_id = "Журнал; недоступен, повторите", "001234567890123456789"
    record = {"caller": "=1+1", "response_headers": {"Warning": text, "X-Correlation-Id": long_id}}
    view = stored(native(record)).open("warnings").app.session_state["scope"].view
    write(
        "warnings.xlsx", to_xlsx(Warnings.of(view).listed().everything(), ZoneInfo("Europe/Moscow"))
    )
    profile = write("profile/user/registrymodifications.xcu", RUSSIAN_LOCALE).parents[1].absolute()
    with_semicolons = "csv:Text - txt - csv (StarCalc):59,34,76"
    options = [f"-env:UserInstallation={profile.as_uri()}", "--headless", "--convert-to"]
    subprocess.run([soffice, *options, with_semicolons, "warnings.xlsx"], check=True, timeout=120)
    [row] = csv.DictReader(Path("warnings.csv").read_text("utf-8").splitlines(), delimiter=";")
    assert (row["text"], row["correlation_id"], row["caller"]) == (text, long_id, "=1+1")
    # The decimal comma shows that the locale is in force.
    assert row["time (Europe/Moscow)"] == "2027-01-15 11:00:00,000"
