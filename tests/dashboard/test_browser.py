"""What the dashboard remembers, in a real browser."""

import re
import zipfile

import pytest
from playwright.sync_api import expect

from gateaudit.audit.loading import load_policy
from gateaudit.dashboard import shell
from tests.dashboard.browsing import (
    STREAMLIT,
    choose,
    download,
    field,
    heading,
    serving,
    settled,
    tile,
    visit,
)
from tests.helpers import CASES, COMMAND, cli, combined, native, read_csv, write
from tests.reports import shop

TOKEN = "tok_9fQ2xLm4Zr8VbN1cKd7HsW3y"


@pytest.fixture(scope="module")
def demo():
    with serving(COMMAND, "demo") as port:
        yield f"http://127.0.0.1:{port}"


def saved_policy(page):
    return load_policy(write("candidate.yaml", download(page, "Download the policy").read_bytes()))


def test_the_candidate_survives_everything_and_a_download_has_what_was_just_typed(demo, new_page):
    page = new_page()
    page.goto(demo)
    page.locator("[data-name=nearest]").get_by_role("link", name="nightly-sync").click()
    page.get_by_role("link", name="Try another limit").click()
    expect(tile(page, "Refused")).to_have_text("6")
    field(page, "Requests").fill("20")
    assert saved_policy(page).limit("integration").quota == 20
    field(page, "Its own limit, per minute").fill("70")
    visit(page, "Routes")
    changes = page.locator("[data-name=differences]")
    both = re.compile("20/minute.*70/minute")
    page.go_back()
    expect(changes).to_contain_text(both)
    page.go_back()
    expect(heading(page)).to_contain_text("Callers")
    visit(page, "What-if")
    choose(page, "Limit", "mcp")
    choose(page, "Caller", "All callers")
    choose(page, "Time range", "Last 6 hours")
    expect(heading(page)).to_contain_text("requests, of 10,799 stored")
    page.get_by_role("link", name="YAML").click()
    editor = field(page, "The candidate as YAML")
    expect(editor).to_have_value(re.compile("20/minute"))
    page.reload()
    expect(changes).to_contain_text(both)
    assert "Source Code" in editor.evaluate("each => getComputedStyle(each).fontFamily")
    assert editor.bounding_box()["width"] > 1000
    editor.fill(editor.input_value().replace("sign_url", "pin_code"))
    saved = saved_policy(page)
    assert "pin_code" in saved.rules["leak.field"].fields and saved.callers["nightly-sync"].limits
    page.get_by_role("button", name="Reset").click()
    expect(changes).to_have_count(0)
    assert "candidate" not in page.url


def test_the_time_range_tells_the_truth_and_resets(demo, new_page):
    page = new_page()
    page.goto(demo)
    expect(page.get_by_text("sign_url has leaked to 7 callers since 14:20")).to_be_visible()
    settled(page)
    box = page.locator(".nsewdrag").first.bounding_box()
    page.mouse.move(box["x"] + box["width"] * 0.75, box["y"] + 20)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] * 0.95, box["y"] + 20, steps=4)
    page.mouse.up()
    expect(field(page, "Time range")).to_have_value(re.compile(r"Oct 14, 1[78]:\d\d to 2"))
    expect(page.get_by_text("sign_url")).to_have_count(0)
    choose(page, "Time range", "All the data")
    expect(tile(page, "Requests")).to_have_text("10,799")
    page.get_by_role("button", name="Dates").click()
    choose(page, "Time zone", "Europe/Moscow")
    expect(page.get_by_text("since Oct 14, 17:20")).to_be_visible()
    page.get_by_role("spinbutton", name="hour, From").click()
    page.keyboard.type("19")
    page.keyboard.press("Enter")
    expect(field(page, "Time range")).to_have_value("From Oct 14, 19:00")
    assert "since=2026-10-14T19%3A00%3A00%2B03%3A00" in page.url
    page.locator("h1").click(position={"x": 5, "y": 5})
    choose(page, "Time range", "All the data")
    expect(tile(page, "Requests")).to_have_text("10,799")
    assert "since" not in page.url
    page.go_back()
    expect(field(page, "Time range")).to_have_value("From Oct 14, 19:00")


def test_filters_and_selections_survive_back_and_reload_and_exports_are_whole(demo, new_page):
    page = new_page()
    page.goto(f"{demo}/findings")
    evidence = page.locator("[data-name=evidence]")
    expect(evidence.locator("tr").nth(3)).to_be_in_viewport(ratio=1)
    page.locator(".st-key-foot-evidence").get_by_role("button", name="Export").click()
    assert len(read_csv(download(page, "CSV"))) == 321
    sheet = zipfile.ZipFile(download(page, "Spreadsheet")).read("xl/worksheets/sheet1.xml")
    assert sheet.count(b"<row ") == 322
    heading(page).click()
    baseline = download(page, "Baseline")
    assert "sign_url" in download(page, "HTML report").read_text()
    sample = CASES.parents[1] / "sample_logs" / "bcs.jsonl.gz"
    assert cli("audit", sample, "--policy", "bcs", "--baseline", baseline).code == 0
    choose(page, "Severity", "Info")
    expect(page.locator("[data-name=findings] tbody tr")).to_have_count(2)
    page.get_by_role("link", name="by nightly-sync").click()
    expect(evidence).to_contain_text("nightly-sync")
    page.locator("[data-of=evidence]").get_by_label("Next page").click()
    expect(page.get_by_text("11–20 of 42")).to_be_visible()
    evidence.locator("tbody a").first.click()
    expect(page.get_by_text("Every limit had room")).to_be_visible()
    for step in (page.go_back, page.reload):
        step()
        expect(page.get_by_text("11–20 of 42")).to_be_visible()
        expect(field(page, "Severity")).to_have_value("Info")
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.get_by_role("link", name="Copy link").click()
    expect(page.locator(".copied")).to_be_visible()
    assert re.search(r"/findings\?finding=\w{16}$", page.evaluate("navigator.clipboard.readText()"))


def upload(page, position, file, button):
    expect(page.locator("input[type=file]")).to_have_count(3)
    expect(page.get_by_role("button", name=button)).to_be_disabled()
    settled(page)
    page.locator("input[type=file]").nth(position).set_input_files(file)
    page.get_by_role("button", name=button).click()


def test_started_by_streamlit_it_takes_uploads_hides_a_token_and_renders_no_log_text(new_page):
    hostile = "=![a](http://outside.test/a.png) <img src=http://outside.test/b.png> <a href=http://outside.test>c</a>"
    record = {"caller": hostile, "path": f"/{hostile}", "response_headers": {"Warning": hostile}}
    own = {"caller": "acme-two", "request_headers": {"Authorization": f"Bearer {TOKEN}"}}
    page = new_page()
    with serving(*STREAMLIT) as port:
        page.goto(f"http://127.0.0.1:{port}/data")
        upload(page, 0, write("junk.log", "what is this\n" * 5), "Add to the store")
        failure = page.locator(".banner.error")
        expect(failure).to_contain_text("“Log format”")
        # New data redraws the page, which once took the error away.
        cli("ingest", write("more.log", combined(41)))
        expect(tile(page, "Requests")).to_have_text("41")
        expect(failure).to_contain_text("“Log format”")
        settled(page)
        for stale in page.get_by_role("button", name="Remove junk.log").all():
            stale.click()
        upload(page, 0, write("upload.jsonl", native(record, own)), "Add to the store")
        expect(tile(page, "Requests")).to_have_text("43")

        choose(page, "Caller", TOKEN)
        expect(heading(page)).to_contain_text("1 request from acme-two")
        settled(page)
        assert TOKEN not in page.url + page.content()
        choose(page, "Caller", TOKEN[:-1])
        expect(page.get_by_text("No such caller")).to_be_visible()
        settled(page)
        assert TOKEN[:-1] not in page.url + page.content()
        choose(page, "Caller", hostile)
        for name in shell.PAGES.values():
            visit(page, name)
            expect(heading(page)).to_contain_text(hostile)
            assert page.locator("[href^='http://outside'], [src*='outside.test']").count() == 0

        choose(page, "Caller", "All callers")
        expect(tile(page, "Requests")).to_have_text("43")
        upload(page, 1, CASES / "shop" / "nginx.conf", "Use as the policy")
        expect(heading(page)).to_contain_text("policy nginx.conf (uploaded)")
        upload(
            page,
            2,
            write("api.json", '{"openapi": "3.0.0", "paths": {"/a": {"$ref": "a.json"}}}'),
            "Check against it",
        )
        expect(failure).to_contain_text("cannot refer to others")
        page.get_by_role("button", name="Remove api.json").click()
        upload(page, 2, CASES / "shop" / "openapi.json", "Check against it")
        expect(heading(page)).to_contain_text("with openapi.json")
        upload(page, 0, shop.LOG, "Add to the store")
        expect(tile(page, "Requests")).to_have_text("2,912")
        visit(page, "Overview")
        expect(tile(page, "Refused")).to_have_text("527")
        expect(page.get_by_text("internal_notes").first).to_be_visible()
