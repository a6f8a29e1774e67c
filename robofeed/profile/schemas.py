"""The JSON Schemas that give editors completion. `make schemas` writes them into configs/."""

import ast
import inspect
import json
from itertools import pairwise
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from robofeed.profile import Profile
from robofeed.recipes.model import Recipe
from robofeed.support.config import SHIPPED, Settings

MODELS: dict[str, type[Settings]] = {"profile.schema.json": Profile, "recipe.schema.json": Recipe}
_NULL = {"type": "null"}


class _Draft7Schema(GenerateJsonSchema):
    """Writes draft 7, which editors read best, with each key's docstring as its description."""

    schema_dialect = "http://json-schema.org/draft-07/schema#"

    def model_schema(self, schema: core_schema.ModelSchema) -> JsonSchemaValue:
        written, model = super().model_schema(schema), schema["cls"]
        docstrings = _docstrings(model)
        for name, field in model.model_fields.items():
            key = field.alias or name
            written["properties"][key].pop("default", None)
            forms = _forms(written["properties"][key])
            if not field.is_required() and _NULL not in forms:
                forms.append(_NULL)  # A key with nothing after it means its default.
            entry: JsonSchemaValue = {"anyOf": forms} if forms[1:] else forms[0]
            if name in docstrings:
                entry["description"] = docstrings[name]
            if isinstance(field.default, int | float | str) and field.default != "":
                entry["default"] = field.default
            written["properties"][key] = entry
        return written

    def tuple_schema(self, schema: core_schema.TupleSchema) -> JsonSchemaValue:
        written = super().tuple_schema(schema)
        return {"items" if key == "prefixItems" else key: value for key, value in written.items()}

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def _forms(schema: JsonSchemaValue) -> list[JsonSchemaValue]:
    """Flatten nested `anyOf` alternatives."""
    if list(schema) != ["anyOf"]:
        return [schema]
    return [form for choice in schema["anyOf"] for form in _forms(choice)]


def _docstrings(model: type) -> dict[str, str]:
    """Return the fields' docstrings. Pydantic's option would parse source on every start."""
    [definition] = ast.parse(inspect.getsource(model)).body
    return {
        ast.unparse(field.target): ast.literal_eval(below.value)
        for field, below in pairwise(ast.iter_child_nodes(definition))
        if isinstance(field, ast.AnnAssign) and isinstance(below, ast.Expr)
    }


def schema_text(model: type[Settings]) -> str:
    schema = model.model_json_schema(schema_generator=_Draft7Schema)
    return (
        json.dumps({"$schema": _Draft7Schema.schema_dialect, **schema}, indent=1, sort_keys=True)
        + "\n"
    )


if __name__ == "__main__":
    for file_name, described in MODELS.items():
        (SHIPPED / file_name).write_text(schema_text(described))
