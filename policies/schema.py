"""The JSON Schema of a policy file, for editors."""

from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from gateaudit.policies.model import Policy
from gateaudit.policies.rules.base import SEVERITIES
from gateaudit.policies.rules.registry import KINDS

_SCALAR = {"type": ["string", "number"]}


def policy_schema() -> dict[str, Any]:
    models: list[type[BaseModel]] = [Policy, *dict.fromkeys(KINDS.values())]
    definitions = models_json_schema([(each, "validation") for each in models])[1]["$defs"]
    root = definitions.pop("Policy")

    def reference(name: str) -> dict[str, str]:
        return {"$ref": f"#/$defs/{name}"}

    # The short forms that validators accept, which pydantic cannot see.
    short = {
        "Match": {"type": "array", "items": reference("Match")},
        **dict.fromkeys(("Caller", "Cost", "Override", "Penalty"), _SCALAR),
    }
    for name, form in short.items():
        definitions[name] = {"anyOf": [definitions[name], form]}
    switch = {"enum": [*SEVERITIES, "on", "off", True, False, None]}
    properties = root["properties"]
    del properties["name"], properties["rule_lines"]
    properties["extends"] = {"type": "string", "description": "A preset's name, or a file."}
    properties["rules"] = {
        "type": "object",
        "properties": {
            name: {"anyOf": [reference(kind.__name__), switch], "description": kind.summary}
            for name, kind in KINDS.items()
        },
        "additionalProperties": {"anyOf": [{"type": "object"}, switch]},
    }
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **root, "$defs": definitions}
