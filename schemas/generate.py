"""Writes the JSON Schemas and the reference pages from the specs: `python -m schemas.generate`."""

import enum
import inspect
import json
import re
import types
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

import attrs
from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, models_json_schema

from coder_eval import plan, records
from coder_eval.compiler.layer.merge import BLOCKS
from coder_eval.compiler.load.specs import Choice, ExperimentFile, Header
from coder_eval.compiler.load.tasks import RETIRED, TASK_KEYS
from coder_eval.criteria import CRITERIA
from coder_eval.harnesses import HARNESSES
from coder_eval.plan.storage import TrialRow
from coder_eval.reports import ExperimentSummary, RunSummary, Suite, VariantSummary
from coder_eval.task import Task

Schema = dict[str, Any]

REPO = Path(__file__).parent.parent
DIALECT = "https://json-schema.org/draft/2020-12/schema"
RECORDS = {
    "plan": plan.Plan,
    "results/task": records.TrialResult,
    "results/execution": records.Execution,
    "results/run": RunSummary,
    "results/experiment": ExperimentSummary,
    "results/variant": VariantSummary,
    "results/suite": Suite,
}
SCALARS = {str: "string", Path: "string", int: "integer", float: "number", bool: "boolean", type(None): "null"}


def ref(name: str) -> Schema:
    return {"$ref": f"#/$defs/{name}"}


def references(schema: Any) -> list[str]:
    return re.findall(r'"#/\$defs/([^"]+)"', json.dumps(schema))


def reachable(start: Any, definitions: Schema, stop: Sequence[str] = ()) -> Schema:
    """The definitions that `start` needs, each before its own parts."""
    found: Schema = {}

    def visit(schema: Any) -> None:
        for name in references(schema):
            if name not in found and name not in stop:
                found[name] = definitions[name]
                visit(found[name])

    visit(start)
    return found


class Untitled(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def handle_ref_overrides(self, json_schema: Any) -> Any:
        """Keeps a key's description even where it repeats its type's."""
        return json_schema

    def sort(self, value: Any, parent_key: str | None = None) -> Any:
        return value


def spec_definitions() -> Schema:
    """Every spec as people write it: kinds chosen by `type`, and blocks that other layers may complete."""
    kinds = {"Agent": HARNESSES, "Criterion": CRITERIA}
    models = [
        Task,
        Header,
        ExperimentFile,
        Choice,
        *(group[name] for group in kinds.values() for name in group.built_in),
    ]
    found = models_json_schema([(model, "validation") for model in models], schema_generator=Untitled)[1]["$defs"]
    for base, group in kinds.items():
        choices = [
            {"if": {"properties": {"type": {"const": name}}, "required": ["type"]}, "then": ref(group[name].__name__)}
            for name in group.built_in
        ]
        found[f"Any{base}"] = {"type": "object", "properties": {"type": {"enum": [*group.built_in]}}, "allOf": choices}
    found["AnyCriterion"]["required"] = ["type"]
    agents = [found[HARNESSES[name].__name__] for name in HARNESSES.built_in]
    for schema in (found["Agent"], *agents):
        file = {"type": ["string", "null"], "default": None, "description": "A file that holds `system_prompt`."}
        schema["properties"]["system_prompt_file"] = file
        schema["properties"]["instructions"]["anyOf"].insert(1, {"type": "string"})
    for schema in (*agents, found["Sandbox"]):
        schema["properties"]["additional_ignore_patterns"] = schema["properties"]["ignore_patterns"] | {
            "deprecated": True
        }
    for schema in (*agents, found["Simulation"]):
        schema.pop("required", None)
    every_key = {key: value for schema in agents for key, value in schema["properties"].items()}
    found["AnyAgent"] |= {"properties": every_key | found["AnyAgent"]["properties"], "additionalProperties": False}
    by_type = {
        "type": "object",
        "additionalProperties": ref("AnyAgent"),
        "description": "Settings for one harness only.",
    }
    found["DefaultAgent"] = found["AnyAgent"] | {
        "properties": found["AnyAgent"]["properties"] | {"by_type": by_type},
        "allOf": [{}],
    }
    return json.loads(re.sub(r'"#/\$defs/(Agent|Criterion)"', r'"#/$defs/Any\1"', json.dumps(found)))


def task_schema(found: Schema) -> Schema:
    keys = found["Header"]["properties"] | found["Task"]["properties"] | found["Header"]["properties"]
    keys = {key: value for key, value in keys.items() if key in TASK_KEYS}
    keys |= {key: {"deprecated": True, "description": f"Has no effect: {advice}."} for key, advice in RETIRED.items()}
    return found["Task"] | {"properties": keys, "required": ["task_id", "description"]}


def experiment_schema(found: Schema) -> Schema:
    blocks = {key: found["Task"]["properties"][key] for key in BLOCKS}
    blocks["template_sources"] = found["Sandbox"]["properties"]["template_sources"]
    for name in ("Defaults", "Choice", "ListedVariant"):
        keys = found[name]["properties"]
        for key, block in blocks.items():
            shape = ref("DefaultAgent") if (name, key) == ("Defaults", "agent") else block
            shape = {word: value for word, value in shape.items() if word not in ("default", "description")}
            keys[key] |= {"anyOf": [shape, {"type": "null"}]}
    named = {"type": "object", "additionalProperties": {"anyOf": [ref("Choice"), {"type": "null"}]}}
    text = {"type": ["string", "null"]}
    found["ExperimentFile"]["properties"]["matrix"] |= {
        "properties": {"exclude": {"type": "array", "items": {"type": "object", "additionalProperties": text}}},
        "additionalProperties": {"anyOf": [named, {"type": "array", "items": text}]},
    }
    return found["ExperimentFile"]


def record_schema(kind: Any, found: Schema) -> Schema:
    origin, parts = get_origin(kind), [part for part in get_args(kind) if part is not Ellipsis]
    if kind is plan.Trial:
        return record_schema(TrialRow, found) | {"description": "Its cell's index, its repeat, and its two folders."}
    if kind in SCALARS:
        return {"type": SCALARS[kind]}
    if origin is Literal:
        return {"enum": parts}
    inner = [record_schema(part, found) for part in parts]
    if origin in (Union, types.UnionType):
        return {"anyOf": inner}
    if origin in (dict, Mapping):
        return {"type": "object", "additionalProperties": inner[1]}
    if origin is tuple and Ellipsis not in get_args(kind):
        return {"type": "array", "prefixItems": inner, "minItems": len(inner), "items": False}
    if origin in (tuple, list, Sequence):
        return {"type": "array", "items": inner[0]}
    if kind is Any:
        return {}
    if issubclass(kind, enum.Enum):
        return {"enum": [member.value for member in kind]}
    if issubclass(kind, BaseModel):
        found |= models_json_schema([(kind, "validation")], schema_generator=Untitled)[1]["$defs"]
    elif kind.__name__ not in found:
        found[kind.__name__] = {}
        found[kind.__name__] = class_schema(kind, found)
    return ref(kind.__name__)


def class_schema(kind: type, found: Schema) -> Schema:
    notes = dict(re.findall(r'^    (\w+): .*\n    """((?s:.*?))"""', inspect.getsource(kind), re.M))
    hints = get_type_hints(kind)
    keys = {field.name: record_schema(hints[field.name], found) for field in attrs.fields(kind)}
    keys |= {key: keys[key] | {"description": " ".join(note.split())} for key, note in notes.items() if key in keys}
    required = [field.name for field in attrs.fields(kind) if field.default is attrs.NOTHING]
    if kind is plan.Plan:
        keys, required = {"format_version": {"const": plan.FORMAT_VERSION}} | keys, ["format_version", *required]
    described = {"description": inspect.cleandoc(kind.__doc__)} if kind.__doc__ else {}
    return described | {"type": "object", "properties": keys, "required": required, "additionalProperties": False}


def type_name(schema: Schema, links: Mapping[str, str]) -> str:
    if "$ref" in schema:
        return links[schema["$ref"].rpartition("/")[2]]
    if "enum" in schema or "const" in schema:
        return ", ".join(f"`{json.dumps(value).strip(chr(34))}`" for value in schema.get("enum") or [schema["const"]])
    if options := schema.get("anyOf") or schema.get("oneOf"):
        return " or ".join(filter(None, (type_name(option, links) for option in options)))
    kind = schema.get("type", "any")
    if kind == "array":
        return f"list of {type_name(schema.get('items', {}), links)}"
    if kind == "object":
        values = next(iter(schema.get("patternProperties", {}).values()), schema.get("additionalProperties"))
        return f"map of {type_name(values, links)}" if isinstance(values, dict) else "map"
    signs = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤"}
    bounds = ", ".join(f"{sign} {schema[word]:,}" for word, sign in signs.items() if word in schema)
    return "" if kind == "null" else f"{kind[0] if isinstance(kind, list) else kind} {bounds}".strip()


def section(title: str, schema: Schema, links: Mapping[str, str], inherited: Schema) -> Iterator[str]:
    yield f"## {title}\n\n{schema.get('description', '')}\n"
    keys = {key: value for key, value in schema["properties"].items() if inherited.get(key) != value}
    if keys := {key: value for key, value in keys.items() if not value.get("deprecated")}:
        yield "| Key | Type | Default | Meaning |\n|---|---|---|---|"
        for key, value in keys.items():
            default = value.get("default")
            shown = "" if default in (None, []) or isinstance(default, dict) else f"`{json.dumps(default)}`"
            required = key in schema.get("required", ())
            cells = (
                f"`{key}`",
                type_name(value, links),
                "required" if required else shown,
                value.get("description", ""),
            )
            yield "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"
        yield ""


def reference_pages(found: Schema, roots: Schema) -> Iterator[tuple[str, str]]:
    """Each definition is on the first page that needs it. A kind's section leaves out the keys that all kinds share."""
    pages: dict[str, list[tuple[str, Schema, Schema]]] = {}
    links = {
        "AnyAgent": "[agent](agents.md)",
        "DefaultAgent": "[agent](agents.md)",
        "AnyCriterion": "[criterion](criteria.md)",
    }
    for page, base, group in (("agents", "Agent", HARNESSES), ("criteria", "Criterion", CRITERIA)):
        pages[page] = [(f"Every {base.lower()}", found[base], {})]
        pages[page] += [
            (f"`{name}`", found[group[name].__name__], found[base]["properties"]) for name in group.built_in
        ]
    pages |= {page: [("Top level", schema, {})] for page, schema in roots.items()}
    for page, sections in pages.items():
        # A criterion may have a sandbox too, but readers look for its keys on the task's page.
        elsewhere = [] if page in roots else ["Sandbox"]
        for name, schema in reachable(sections, found, stop=[*links, *elsewhere]).items():
            links[name] = f"[{name}]({page}.md#{name.lower()})" if "properties" in schema else type_name(schema, links)
            sections += [(name, schema, {})] if "properties" in schema else []
    for page, sections in pages.items():
        body = "\n".join(line for title, schema, shared in sections for line in section(title, schema, links, shared))
        yield page, f"# Keys: {page}\n\nGenerated from the specs by `python -m schemas.generate`.\n\n{body}"


def files() -> dict[str, str]:
    """Each generated file's text, by its path in the repository."""
    found = spec_definitions()
    roots = {"task": task_schema(found), "experiment": experiment_schema(found)}
    schemas = {name: root | {"$defs": reachable(root, found)} for name, root in roots.items()}
    for name, kind in RECORDS.items():
        definitions: Schema = {}
        schemas[name] = class_schema(kind, definitions) | {"$defs": definitions}
    texts = {
        f"schemas/{name}.schema.json": json.dumps({"$schema": DIALECT} | schema, indent=1, ensure_ascii=False) + "\n"
        for name, schema in schemas.items()
    }
    return texts | {f"docs/reference/{page}.md": text for page, text in reference_pages(found, roots)}


if __name__ == "__main__":
    for name, text in files().items():
        (REPO / name).parent.mkdir(exist_ok=True)
        (REPO / name).write_text(text, encoding="utf-8")
