"""Generated responses, judged here and by the jsonschema library."""

import copy
import json
import random

import jsonschema
import pytest

from gateaudit.audit.loading import parse_policy
from gateaudit.audit.opening import open_snapshot
from gateaudit.audit.run import audit
from tests.helpers import native, write

NAMES = ["id", "name", "total", "items", "owner", "tags", "kind", "size"]
SCALARS = {"string": "text", "integer": 7, "number": 2.5, "boolean": True, "null": None}


def schema(rng, depth=0):
    kind = rng.choice(["object", "object", "array", "map", "anyOf", "allOf", "tree", "scalar"])
    if depth > 2 or (kind == "scalar" and depth):
        return {"type": rng.sample(sorted(SCALARS), rng.choice([1, 1, 2]))}
    if kind == "array":
        return {"type": "array", "items": schema(rng, depth + 1)}
    if kind == "map":
        return {"type": "object", "additionalProperties": schema(rng, depth + 1)}
    if kind == "anyOf":
        return {"anyOf": [schema(rng, depth + 1), schema(rng, depth + 1)]}
    if kind == "tree":
        return {"$ref": "#/components/schemas/Tree"}
    names = rng.sample(NAMES, 4)
    if kind == "allOf":
        return {"allOf": [record(rng, names[:2], depth), record(rng, names[2:], depth)]}
    return record(rng, names, depth)


def record(rng, names, depth):
    properties = {each: schema(rng, depth + 1) for each in names}
    return {"type": "object", "properties": properties, "required": rng.sample(names, 1)}


TREE = {
    "type": "object",
    "required": ["id"],
    "properties": {
        "id": {"type": ["integer"]},
        "items": {"type": "array", "items": {"$ref": "#/components/schemas/Tree"}},
    },
}


def conforming(rng, own, depth=0):
    if "$ref" in own:
        return conforming(rng, TREE, depth + 1)
    if "anyOf" in own:
        return conforming(rng, rng.choice(own["anyOf"]), depth)
    if "allOf" in own:
        return {k: v for each in own["allOf"] for k, v in conforming(rng, each, depth).items()}
    count = rng.randrange(4) if depth < 3 else 0
    if "items" in own:
        return [conforming(rng, own["items"], depth) for _ in range(count)]
    if "additionalProperties" in own:
        values = own["additionalProperties"]
        return {each: conforming(rng, values, depth) for each in ("de", "fr", "it")[:count]}
    if "properties" not in own:
        return SCALARS[rng.choice(own["type"])]
    wanted = [each for each in own["properties"] if each in own["required"] or rng.random() < 0.7]
    return {each: conforming(rng, own["properties"][each], depth) for each in wanted}


def containers(value):
    if isinstance(value, dict | list):
        yield value
        for each in value.values() if isinstance(value, dict) else value:
            yield from containers(each)


def mutated(rng, value):
    value = copy.deepcopy(value)
    place = rng.choice(list(containers(value)))
    keys, how = list(place if isinstance(place, dict) else range(len(place))), rng.random()
    if keys and how < 0.33:
        del place[rng.choice(keys)]
    elif keys and how < 0.7:
        place[rng.choice(keys)] = rng.choice([*SCALARS.values(), [], {}, [1]])
    elif isinstance(place, dict):
        place["margin"] = 3
    return value


def closed(own):
    """As `schema.undeclared` reads it: a schema that lists properties allows no others."""
    if not isinstance(own, dict):
        return own
    if "allOf" in own:
        parts = own["allOf"]
        own = {
            "type": "object",
            "properties": {k: v for each in parts for k, v in each["properties"].items()},
            "required": [name for each in parts for name in each["required"]],
        }
    own = dict(own)
    for key in set(own) & {"items", "additionalProperties"}:
        own[key] = closed(own[key])
    if "anyOf" in own:
        own["anyOf"] = list(map(closed, own["anyOf"]))
    if "properties" in own:
        own["properties"] = {name: closed(each) for name, each in own["properties"].items()}
        own["additionalProperties"] = False
    return own


def is_valid(value, own, change=lambda each: each):
    whole = change(own) | {"components": {"schemas": {"Tree": change(TREE)}}}
    return jsonschema.Draft202012Validator(whole).is_valid(value)


@pytest.mark.parametrize("seed", [1, 2])
def test_verdicts_agree_with_jsonschema(seed):
    rng, paths, cases = random.Random(seed), {}, []
    while len(paths) < 40:
        own, path = schema(rng), f"/op-{chr(97 + len(paths) // 26)}{chr(97 + len(paths) % 26)}"
        values = [conforming(rng, own) for _ in range(12)]
        values = [each for each in values if isinstance(each, dict | list)]
        content = {"application/json": {"schema": own}}
        paths[path] = {"get": {"responses": {"200": {"content": content}}}}
        cases += [(path, own, each) for each in values[:4] + [mutated(rng, e) for e in values]]
    api = {"openapi": "3.1.0", "paths": paths, "components": {"schemas": {"Tree": TREE}}}
    policy = parse_policy(json.dumps({"openapi": api}))
    log = native(*({"path": path, "response_body": json.dumps(v)} for path, _, v in cases))
    with open_snapshot([write("access.log", log)], policies=[policy]) as snapshot:
        result = audit(snapshot, policy)
        hits = {(e["rule"], e["line"]) for e in result.violations().read_all().to_pylist()}
    for name in ("schema.mismatch", "schema.undeclared"):
        assert result.rules[name].checked == len(cases)
        assert result.rules[name].violations > 30
    for line, (_, own, value) in enumerate(cases, 1):
        mismatch, undeclared = (("schema." + e, line) in hits for e in ("mismatch", "undeclared"))
        assert mismatch != is_valid(value, own), (own, value)
        assert (mismatch or undeclared) != is_valid(value, own, closed), (own, value)
