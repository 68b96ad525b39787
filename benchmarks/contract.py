"""Checking a log against an OpenAPI file beside `redocly drift`, and loading a large file."""

import json
from typing import Any

from benchmarks.logs import LINES, Log
from benchmarks.timing import GATEAUDIT, Bench, heading, row

# One response in a thousand has each fault: a wrong type, a missing field, an undeclared one.
_BODY = """json_merge_patch(
    to_json({'id': noise % 1000000, 'status': 'paid', 'amount': noise % 100000 / 100 + 0.001,
        'lines': list_transform(range(noise % 4), lambda n: {'sku': 'a-' || n, 'count': n})}),
    CASE noise % 997 WHEN 0 THEN '{"id": "7"}' WHEN 1 THEN '{"status": null}'
        WHEN 2 THEN '{"margin": 3}' ELSE '{}' END)"""
_WITH_BODIES = LINES["kong"].replace("'size': bytes,", "'size': strlen(body), 'body': body,")


def _record(**fields: Any) -> dict[str, Any]:
    properties = {name: {"type": e} if isinstance(e, str) else e for name, e in fields.items()}
    return {"type": "object", "required": list(fields), "properties": properties}


def _api(more_operations: int = 0) -> str:
    lines = {"type": "array", "items": _record(sku="string", count="integer")}
    schemas = {"payment": _record(id="integer", status="string", amount="number", lines=lines)}
    paths = dict.fromkeys(("/accounts", "/statements", "/payments/{id}"), "payment")
    for n in range(more_operations):
        field = {"type": "string", "description": "A sentence about this field. " * 7}
        parent = {"$ref": f"#/components/schemas/kind{n // 2}"}
        schemas[f"kind{n}"] = _record(parent=parent, **{f"field{e}": field for e in range(40)})
        paths[f"/kind{n}/{{id}}"] = f"kind{n}"

    def operation(path: str, name: str) -> dict[str, Any]:
        content = {"application/json": {"schema": {"$ref": f"#/components/schemas/{name}"}}}
        responses = {"200": {"description": "", "content": content}, "429": {"description": ""}}
        own = {"name": "id", "in": "path", "required": True, "schema": {"type": "integer"}}
        return {"get": {"parameters": [own] * ("{" in path), "responses": responses}}

    return json.dumps(
        {
            "openapi": "3.0.3",
            "info": {"title": "Payments", "version": "1"},
            "servers": [{"url": "https://api.example.com:8443/api/v1/integration"}],
            "paths": {path: operation(path, name) for path, name in paths.items()},
            "components": {"schemas": schemas},
        }
    )


def contract(bench: Bench) -> None:
    exchanges = Log("kong", bench.requests // 2, body=_BODY)
    heading(f"Against an OpenAPI file, on {exchanges.requests:,} exchanges")
    log = bench.file("exchanges.log", lambda path: exchanges.write(path, _WITH_BODIES))
    api = bench.file("api.json", lambda path: path.write_text(_api()))
    drift = ("redocly", "drift", log, "--api", api, "--traffic-format", "kong")
    whole = bench.peer("`redocly drift`", *drift)
    errors = bench.peer("`redocly drift --min-severity error`", *drift, "--min-severity", "error")
    timing = bench.time(GATEAUDIT, "audit", log, "--openapi", api)
    row("`audit --openapi`", timing, timing.speed_beside(whole), "redocly's speed")
    row("The same", timing, timing.speed_beside(errors), "its speed on errors alone")
    large = bench.file("large-api.json", lambda path: path.write_text(_api(1000)))
    few = bench.file(
        "few.log", lambda path: Log("kong", 1000, body=_BODY).write(path, _WITH_BODIES)
    )
    usual, timing = (bench.time(GATEAUDIT, "audit", few, "--openapi", e) for e in (api, large))
    size = f"{large.stat().st_size / 1e6:.0f} MB"
    row(
        f"1,000 exchanges, a file of {size}", timing, timing.seconds / usual.seconds, "a small file"
    )
