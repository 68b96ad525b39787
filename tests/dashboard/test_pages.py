import json
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from streamlit.testing.v1 import AppTest

from gateaudit.audit.loading import load_policy
from gateaudit.audit.run import audit
from gateaudit.dashboard import context, stores
from gateaudit.policies.view import View
from gateaudit.replay.whatif.edits import edit_policy
from gateaudit.replay.whatif.simulate import simulate
from gateaudit.replay.whatif.study import study
from gateaudit.reports.questions.usage import Usage
from gateaudit.store.snapshot import Snapshot
from tests.helpers import ROOT, START, cli, combined, native, write

PAGES = ["overview", "callers", "what_if", "findings", "warnings", "requests", "data"]


@pytest.fixture(autouse=True)
def no_arguments(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["app.py"])


def page(name, **parameters):
    app = AppTest.from_file(ROOT / "dashboard" / "app.py", default_timeout=90)
    app.query_params.update(parameters)
    app.run()
    if name != "overview":
        app.switch_page(f"views/{name}.py").run()
    assert not app.exception
    return app


def sample(name):
    return stores.snapshot_of(stores.sample_store(name)), load_policy(name)


def numbers(app):
    return {each.label.split(" (")[0]: each.value.replace(",", "") for each in app.metric}


def traces(app, position=0):
    return json.loads(app.get("plotly_chart")[position].proto.spec)["data"]


def texts(app):
    return "\n".join(each.value for each in app.text)


def test_overview_agrees_with_the_library_and_with_the_period_before():
    snapshot, policy = sample("bcs")
    app = page("overview", sample="bcs")
    assert numbers(app)["Requests"] == str(snapshot.requests) == str(sum(traces(app)[0]["y"]))
    assert numbers(app)["Refused"] == str(simulate(snapshot, policy).agreement.observed)
    assert list(app.dataframe[1].value["requests"]) == [
        each.count for each in audit(snapshot, policy).findings
    ]
    assert "Failed" in app.error[0].value
    narrowed = page("overview", sample="bcs", since="2026-10-14 12:00", until="2026-10-14 18:00")
    [counts] = snapshot.database.rows(
        "SELECT count_if(hour(time) BETWEEN 12 AND 17) AS now, count_if(hour(time) BETWEEN 6 "
        "AND 11) AS before FROM requests"
    )
    assert (sum(traces(narrowed)[0]["y"]), sum(traces(narrowed)[2]["y"])) == (
        counts["now"],
        counts["before"],
    )


def test_callers_shows_each_tokens_peak_against_its_limit():
    snapshot, _ = sample("bcs")
    peaks = snapshot.database.rows(
        "SELECT caller, max(n) AS peak FROM (SELECT caller, date_trunc('minute', time), "
        "count(*) AS n FROM requests GROUP BY ALL) GROUP BY caller"
    )
    listed = page("callers", sample="bcs").dataframe[0].value
    assert dict(zip(listed["name"], listed["peak"], strict=True)) == {
        row["caller"]: row["peak"] for row in peaks
    }
    one = page("callers", sample="bcs", caller="research-agent")
    used, logged, simulated, limit = traces(one)
    assert (max(used["y"]), limit["y"][0], numbers(one)["Peak use"]) == (301, 300, "301 of 300")
    assert sum(logged["y"]) == sum(simulated["y"]) == int(numbers(one)["Logged 429s"]) > 0


def test_a_spike_survives_zooming_out():
    quiet = [{"at": n * 3600, "caller": "a"} for n in range(3000)]
    cli("ingest", write("log", native(*quiet, *[{"at": 777_777, "caller": "a"}] * 50)))
    with Snapshot(".gateaudit") as snapshot:
        usage = Usage.of(View(snapshot, load_policy("ngensia")))
        [windows] = usage.windows("a", 100).values()
        assert (
            len(windows) <= 101
            and max(windows["used"].to_pylist()) == max(usage.heat(5, 60)["peak"].to_pylist()) == 50
        )


def test_what_if_controls_give_the_librarys_plan():
    snapshot, policy = sample("bcs")
    app = page("what_if", sample="bcs")
    app.number_input[0].set_value(25).run()
    expected = study(snapshot, edit_policy(policy, ["integration.rate=25"]), policy)
    assert (numbers(app)["Refused"], numbers(app)["Newly refused"]) == (
        str(expected.simulation.limited),
        str(expected.plan.newly_refused),
    )
    assert list(app.dataframe[0].value["after"]) == [
        each["after"] for each in expected.plan.most_affected
    ]
    for tab, shows in (
        ("Sweep", ""),
        ("Recommendation", "refuses"),
        ("Forecast", "Assumptions"),
        ("Calibration", "100.0% of decisions"),
    ):
        app.session_state["question"] = tab
        assert not app.run().exception and not app.error and shows in texts(app)


@pytest.mark.parametrize(
    "text",
    [
        "extends: secret.yaml",
        "extends: /etc/passwd",
        "rules: {x: {sql: \"(SELECT 1 FROM read_text('secret.yaml')) = 1\"}}",
    ],
)
def test_the_policy_editor_reaches_no_file(text):
    write("secret.yaml", "limits: [{name: s3cr3t, rate: 1/minute}]")
    app = page("what_if", sample="bcs")
    app.toggle[0].set_value(True).run()
    app.text_area[0].set_value(text).run()
    assert app.error and "s3cr3t" not in str(app.main) + texts(app) and "root:" not in texts(app)


def test_findings_filter_and_lead_to_their_requests():
    snapshot, policy = sample("finance-os")
    [early] = [each for each in audit(snapshot, policy).findings if each.rule == "retry.early"]
    app = page("findings", sample="finance-os")
    app.multiselect[0].set_value(["retry.early"]).run()
    assert list(app.dataframe[0].value["requests"]) == [early.count] == [sum(traces(app)[0]["y"])]
    assert app.dataframe[1].value["line"][0] == early.examples[0].line


def test_a_warning_leads_to_its_correlation_id_and_log_line():
    snapshot, policy = sample("ngensia")
    rules = audit(snapshot, policy).rules
    app = page("warnings", sample="ngensia")
    assert numbers(app)["Warnings"] == str(rules["warning.operation"].violations)
    assert numbers(app)["Commands wrongly repeated"] == str(rules["retry.after_warning"].violations)
    first = app.dataframe[0].value.iloc[0]
    found = page("requests", sample="ngensia")
    found.text_input(key="find").set_value(first["correlation_id"]).run()
    assert f"Log line: {first['file']}:{first['line']}" in texts(found) and "Admitted" in texts(
        found
    )


def test_requests_are_found_by_status_and_route():
    snapshot, _ = sample("bcs")
    app = page("requests", sample="bcs")
    app.text_input(key="status").set_value("5xx")
    app.text_input(key="route").set_value("/payments").run()
    assert (
        len(app.dataframe[0].value)
        == len(
            snapshot.database.rows("FROM requests WHERE status >= 500 AND route LIKE '%/payments%'")
        )
        > 0
    )


def test_data_shows_coverage_and_new_data_without_a_restart():
    cli("ingest", write("a.log", combined(50) + "junk\n"))
    app = page("data", policy="bcs")
    assert (numbers(app)["Requests"], numbers(app)["Rejected lines"]) == (
        "50",
        "1",
    ) and "response bodies" in texts(app)
    with Snapshot(".gateaudit") as snapshot:
        expected = {
            name: each.label for name, each in audit(snapshot, load_policy("bcs")).rules.items()
        }
    coverage = app.dataframe[-1].value
    assert dict(zip(coverage["rule"], coverage["status"], strict=True)) == expected
    cli("ingest", write("b.log", combined(5, 50)))
    assert numbers(app.run())["Requests"] == "55"


@pytest.mark.parametrize("name", PAGES)
def test_every_page_works_on_a_bare_log_an_empty_range_and_no_store(name):
    assert "Welcome" in page(name).title[0].value
    cli("ingest", write("log", combined(300)))
    assert not page(name).error
    assert not page(name, caller="192.0.2.7", since=str(START + 100)).error
    assert name == "data" or "no requests" in page(name, since="2100-01-01").info[0].value
    assert page(name, since="yesterday-ish").error


def test_several_viewers_at_once_get_their_own_results():
    snapshot, policy = sample("finance-os")
    candidates = [edit_policy(policy, [f"authenticated.rate={n}"]) for n in range(2, 26)]

    def look(candidate):
        return study(snapshot, candidate, policy).plan, Usage.of(View(snapshot, policy)).callers(5)

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(look, candidates)) == list(map(look, candidates))


def test_a_large_store_opens_on_its_latest_requests_and_says_so(monkeypatch):
    monkeypatch.setattr(context, "LARGE_STORE", 500)
    monkeypatch.setattr(context, "OPENING_REQUESTS", 100)
    cli("ingest", write("log", native(*({"at": 60 * n, "status": 200} for n in range(600)))))
    app = page("overview")
    assert numbers(app)["Requests"] == "60"
    assert "60 of the 600" in app.sidebar.info[0].value
    app.sidebar.selectbox(key="range").select("all").run()
    assert numbers(app)["Requests"] == "600"


def test_the_demo_leads_to_the_sample_with_warnings():
    app = page("warnings", sample="bcs")
    app.button[0].click().run()
    assert int(numbers(app)["Warnings"]) > 0
