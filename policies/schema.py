"""The JSON Schema of a policy file, for editors."""

from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from gateaudit.policies.limiters import profiles
from gateaudit.policies.loader import INTERNAL, Vocabulary
from gateaudit.policies.model import Policy
from gateaudit.policies.rule_settings import SEVERITIES

_SCALAR = {"type": ["string", "number"]}


def policy_schema(vocabulary: Vocabulary) -> dict[str, Any]:
    kinds = vocabulary.rule_kinds
    models: list[type[BaseModel]] = [Policy, *dict.fromkeys(kinds.values())]
    definitions = models_json_schema([(each, "validation") for each in models])[1]["$defs"]
    root = definitions.pop("Policy")
    definitions["Limit"]["properties"]["algorithm"]["enum"] = list(vocabulary.algorithms)
    definitions["Limit"]["properties"]["like"] = {"enum": list(profiles())}

    def reference(name: str) -> dict[str, str]:
        return {"$ref": f"#/$defs/{name}"}

    # The short forms that validators accept, which pydantic cannot see.
    short = {
        "Match": {"type": "array", "items": reference("Match")},
        **dict.fromkeys(("Caller", "Cost", "Override", "Penalty"), _SCALAR),
    }
    for name, form in short.items():
        definitions[name] = {"anyOf": [definitions[name], form]}
    formats = {"type": ["string", "object"]}
    several = {"type": "array", "items": formats}
    definitions["LogDefaults"]["properties"]["format"] = {"anyOf": [formats, several]}
    switch = {"enum": [*SEVERITIES, "on", "off", True, False, None]}
    properties = root["properties"]
    for name in INTERNAL:
        properties.pop(name, None)
    properties["extends"] = {"type": "string", "description": "A preset's name, or a file."}
    properties["rules"] = {
        "type": "object",
        "properties": {
            name: {"anyOf": [reference(kind.__name__), switch], "description": kind.summary}
            for name, kind in kinds.items()
        },
        "additionalProperties": {"anyOf": [{"type": "object"}, switch]},
    }
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **root, "$defs": definitions}
