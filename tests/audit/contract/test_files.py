"""Reading OpenAPI files as people write them."""

import json
from pathlib import Path

import pytest
import yaml

from gateaudit.audit.loading import load_policy, parse_policy
from gateaudit.core.errors import PolicyError
from gateaudit.policies.loader import policy_yaml
from gateaudit.policies.openapi import files
from tests.helpers import audited, cli, native, write

USER = {"type": "object", "required": ["id"], "properties": {"id": {"type": "integer"}}}


def described(schema=USER, path="/users/{name}", response=None, **more):
    response = {"content": {"application/json": {"schema": schema}}} | (response or {})
    return {"openapi": "3.0.3", "paths": {path: {"get": {"responses": {"200": response}}}}} | more


def findings(api, *requests, policy=""):
    text = api if isinstance(api, str) else json.dumps(api)
    records = [{"path": "/users/ann", "response_body": '{"id": 1}'} | each for each in requests]
    report = audited(native(*records), policy, "--openapi", write("api.yaml", text))
    return sorted(f"{each['what']} on {each['subject']}" for each in report["findings"])


def test_references_cross_files_and_may_form_a_cycle():
    write("parts/user.yaml", "User: {properties: {on: {type: boolean}, team: {$ref: team.json}}}")
    team = {"properties": {"lead": {"$ref": "user.yaml#/User"}}}
    write("parts/team.json", json.dumps(team))
    body = {"on": True, "team": {"lead": {"on": "yes", "pin": 1}}}
    api = yaml.safe_dump(described({"$ref": "parts/user.yaml#/User"}))
    assert findings(api, {"response_body": body}) == [
        "team.lead.on is text, not a boolean on GET /users/{name}",
        "team.lead.pin is not declared on GET /users/{name}",
    ]


def test_swagger_2_with_a_base_path_and_nullable_fields():
    user = {"properties": {"id": {"type": "integer", "x-nullable": True}}}
    api = {
        "swagger": "2.0",
        "basePath": "/2",
        "paths": {
            "/u/{name}": {"get": {"responses": {200: {"schema": {"$ref": "#/definitions/U"}}}}}
        },
        "definitions": {"U": user},
    }
    request = {"path": "/2/u/ann", "response_body": {"id": None, "pin": 1}}
    assert findings(yaml.safe_dump(api), request) == ["pin is not declared on GET /2/u/{name}"]


def test_a_required_header_feeds_header_missing():
    api = described(response={"headers": {"ETag": {"required": True}, "Age": {}}})
    requests = [{"response_headers": {"etag": "1"}}, {"response_headers": {"Age": "1"}}]
    assert findings(api, *requests) == ["no ETag on GET /users/{name}"]


def test_what_was_not_logged_gives_no_proof():
    schemes = {"securitySchemes": {"key": {"type": "apiKey", "in": "header", "name": "X-Key"}}}
    api = write("api.json", json.dumps(described(security=[{"key": []}], components=schemes)))
    report = audited(native({"path": "/users/ann", "response_bytes": 9}), "", "--openapi", api)
    assert (report["exit_code"], report["findings"]) == (3, [])
    for name in ("schema.undeclared", "schema.mismatch", "auth.unenforced"):
        assert report["rules"][name]["status"] == "not_checked"


def test_a_limit_counts_by_the_files_routes():
    write("api.json", json.dumps(described()))
    limit = "limits: [{name: a, key: route, algorithm: fixed_window, rate: 1/minute}]"
    log = write("access.log", native({"path": "/users/ann"}, {"path": "/users/bob"}))
    for text, limited in ((limit, 0), (f"{limit}\nopenapi: api.json", 1)):
        result = cli("simulate", log, "--policy", write("p.yaml", text), "--format", "json")
        assert result.json["limited"] == limited


def test_a_policy_names_its_file_from_its_own_folder_and_notices_a_change():
    write("ops/api.json", json.dumps(described()))
    policy = load_policy(write("ops/policy.yaml", "openapi: api.json"))
    assert "openapi: api.json" in policy_yaml(policy, folder=Path("ops"))
    write("ops/api.json", json.dumps(described(path="/people/{name}")))
    assert load_policy("ops/policy.yaml").api.operations[0].name == "GET /people/{name}"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (described({"$ref": "https://schemas.invalid/user.json"}), "nothing is fetched"),
        (described({"$ref": "#/components/schemas/Typo"}), "Typo"),
        (described({"$ref": "gone.yaml"}), "gone.yaml"),
        ({"paths": {}}, "not an OpenAPI 3 or Swagger 2 file"),
        ({"openapi": "3.1.0"}, "no operations"),
    ],
)
def test_a_file_that_cannot_be_used_says_why(content, message):
    write("api.json", json.dumps(content))
    with pytest.raises(PolicyError, match=rf"p\.yaml:1.*{message}"):
        load_policy(write("p.yaml", "openapi: api.json"))


def test_a_file_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(files, "MAX_BYTES", 50)
    with pytest.raises(PolicyError, match="past the limit"):
        load_policy("default", write("api.json", json.dumps(described())))


def test_a_policy_that_is_only_text_reaches_no_file():
    write("api.json", json.dumps(described()))
    write("user.json", json.dumps(USER))
    for stated in ("api.json", described({"$ref": "user.json"})):
        with pytest.raises(PolicyError, match=r"cannot (name|refer)"):
            parse_policy(json.dumps({"openapi": stated}))


def test_naming_one_of_its_rules_without_a_file_is_an_error():
    with pytest.raises(PolicyError, match="checks nothing without `openapi`"):
        parse_policy("rules: {schema.undeclared: error}")
