"""Writes the TypeScript client's types from the OpenAPI document. `generate_client` runs it."""

import json
import re
from pathlib import Path

from store.api import openapi, routes

FILE = Path(__file__).resolve().parents[1] / "store" / "typescript" / "src" / "api.ts"
NOTICE = "// Written by `python -m scripts.generate_client`. Do not edit."
SCALARS = {"integer": "number"} | {each: each for each in ("string", "number", "boolean", "null")}


class Types:
    def __init__(self, schemas):
        self.schemas, self.named = schemas, {}

    def of(self, schema):
        if "$ref" in schema:
            key = schema["$ref"].rpartition("/")[2]
            name = "".join(word[0].upper() + word[1:] for word in re.findall(r"[A-Za-z0-9]+", key))
            name = {"Error": "ErrorBody"}.get(name, name)  # JavaScript has an Error.
            if name not in self.named:
                self.named[name] = ""  # A type may refer to itself.
                self.named[name] = self.of(self.schemas[key])
            return name
        if choices := schema.get("anyOf") or schema.get("oneOf"):
            return " | ".join(dict.fromkeys(map(self.of, choices)))
        if "enum" in schema:
            return " | ".join(map(json.dumps, schema["enum"]))
        if "properties" in schema:
            required = schema.get("required", ())
            fields = [
                f"{name if name.isidentifier() else json.dumps(name)}"
                f"{'' if name in required else '?'}: {self.of(each)}"
                for name, each in schema["properties"].items()
            ]
            # What goes to the model as it is, such as settings, may have any other field.
            fields += ["[name: string]: unknown"] * ("title" not in schema)
            return f"{{ {'; '.join(fields)} }}" if fields else "{}"
        if schema.get("type") == "array":
            return f"Array<{self.of(schema.get('items') or {})}>"
        if schema.get("type") == "object":
            return f"Record<string, {self.of(schema.get('additionalProperties') or {})}>"
        return SCALARS.get(schema.get("type"), "unknown")

    def route(self, operation):
        """What a route takes, and its answer in each form. None unless both are JSON."""
        given = [each for each in operation["parameters"] if each["in"] != "header"]
        fields = {each["name"]: each["schema"] for each in given}
        required = [each["name"] for each in given if each["required"]]
        if body := operation.get("requestBody"):
            if "application/json" not in body["content"]:
                return None
            fields["body"] = body["content"]["application/json"]["schema"]
            required += ["body"] * body["required"]
        answer = operation["responses"].get("200", {}).get("content", {}).get("application/json")
        if answer is None:
            return None
        forms = answer["schema"].get("anyOf", [answer["schema"]])
        takes = self.of({"title": "", "properties": fields, "required": required})
        return f"{{ takes: {takes}; full: {self.of(forms[0])}; display: {self.of(forms[-1])} }}"


def source():
    routes.load()
    document = openapi.document()
    types, lines = Types(document["components"]["schemas"]), []
    for path, methods in sorted(document["paths"].items()):
        for method, operation in sorted(methods.items()):
            if route := types.route(operation):
                lines += [f"  /** {' '.join(operation['summary'].split())} */"]
                lines += [f'  "{method.upper()} {path}": {route};']
    for name in openapi.EVENTS:
        types.of({"$ref": name})
    named = [f"export type {name} = {each};" for name, each in sorted(types.named.items())]
    return "\n".join([NOTICE, "", "export interface Routes {", *lines, "}", "", *named, ""])
