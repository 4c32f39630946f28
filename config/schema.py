"""The JSON Schema of one document of a configuration file, for editors."""

from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue, models_json_schema
from pydantic_core import core_schema

from config.files import KINDS


class _AsPeopleType(GenerateJsonSchema):
    def str_schema(self, schema: core_schema.StringSchema) -> JsonSchemaValue:
        """YAML reads a login such as 1234 as a number, and tatara takes it as text."""
        return super().str_schema(schema) | {"type": ["string", "number"]}

    def field_title_should_be_set(self, schema: object) -> bool:
        return False


def json_schema() -> dict[str, Any]:
    _, schema = models_json_schema([(model, "validation") for model in KINDS.values()], schema_generator=_AsPeopleType)
    # YAML 1.1 reads a bare `off` as false.
    ceiling = schema["$defs"]["ProjectSpec"]["properties"]["autoApproveMaxSignificance"]
    ceiling.update(type=["string", "boolean"], enum=[*ceiling["enum"], False])
    return {
        "$schema": GenerateJsonSchema.schema_dialect,
        "title": "A tatara Project, Repository or Secret",
        "type": ["object", "null"],
        "required": ["kind"],
        "properties": {"kind": {"enum": list(KINDS)}},
        # Unlike `oneOf`, this has an editor report only the faults of the kind that was meant.
        "allOf": [
            {
                "if": {"type": "object", "required": ["kind"], "properties": {"kind": {"const": kind}}},
                "then": {"$ref": f"#/$defs/{kind}"},
            }
            for kind in KINDS
        ],
        **schema,
    }
