"""The chart's files that are made from the code. Run this module to bring them up to date."""

import json
from pathlib import Path

import yaml
from msgspec import inspect

from shared.model.durations import Duration
from shared.resources import all_crds
from shared.settings import Settings

ROOT = Path(__file__).parents[2]
CHART = ROOT / "deploy" / "helm" / "muster"
CRDS = CHART / "files" / "crds"
SCHEMA = CHART / "values.schema.json"

_NOTICE = "# Made from shared/resources by: python -m tests.deploy.generated\n"
_DURATION = "^(0|([0-9.]+(ns|us|µs|ms|s|m|h))+)$"
_SCALARS = {inspect.StrType: "string", inspect.BoolType: "boolean", inspect.NoneType: "null"}
_BOUNDS = {"ge": "minimum", "gt": "exclusiveMinimum", "le": "maximum", "lt": "exclusiveMaximum"}


def files():
    crds = {
        CRDS / f"{crd['metadata']['name']}.yaml": _NOTICE + yaml.safe_dump(crd, sort_keys=False)
        for crd in all_crds()
    }
    return {**crds, SCHEMA: _values_schema()}


def _values_schema():
    """With the settings in it, Helm refuses a mistake before any pod is replaced."""
    settings = _schema(inspect.type_info(Settings))
    sections = settings["properties"]
    for section in sections.values():
        section["type"] = ["object", "null"]  # Its lines may all be commented out.
    sections["descheduler"]["properties"]["policy"] = {"type": ["object", "string", "null"]}
    schema = json.loads(SCHEMA.read_text())
    schema["$defs"]["settings"] = settings
    return json.dumps(schema, indent=2) + "\n"


def _schema(kind):
    """msgspec's own schemas hold the defaults, which it cannot write for a Duration."""
    match kind:
        case inspect.StructType():
            required = [field.encode_name for field in kind.fields if field.required]
            return {
                "type": "object",
                "additionalProperties": not kind.forbid_unknown_fields,
                "properties": {field.encode_name: _schema(field.type) for field in kind.fields},
                **({"required": required} if required else {}),
            }
        case inspect.CustomType() if kind.cls is Duration:
            return {"anyOf": [{"type": "string", "pattern": _DURATION}, {"const": 0}]}
        case inspect.IntType() | inspect.FloatType():
            bounds = {word: getattr(kind, bound) for bound, word in _BOUNDS.items()}
            name = "integer" if isinstance(kind, inspect.IntType) else "number"
            return {"type": name} | {word: at for word, at in bounds.items() if at is not None}
        case inspect.CollectionType():
            return {"type": "array", "items": _schema(kind.item_type)}
        case inspect.DictType():
            return {"type": "object", "additionalProperties": _schema(kind.value_type)}
        case inspect.UnionType():
            return {"anyOf": [_schema(each) for each in kind.types]}
        case inspect.LiteralType():
            return {"enum": list(kind.values)}
        case inspect.AnyType():
            return True
    return {"type": _SCALARS[type(kind)]}


if __name__ == "__main__":
    made = files()
    for stale in CRDS.iterdir():
        stale.unlink()
    for path, text in made.items():
        path.write_text(text)
