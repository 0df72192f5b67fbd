"""Writes store/client/api from the OpenAPI document: `python -m scripts.generate_client`.

Each topic of routes becomes a module with its types and its methods. The client cannot import the
service, so this is how the two stay the same; a test fails when they differ.
"""

import json
import keyword
import re
import subprocess
import sys
import textwrap
from pathlib import Path

from scripts import generate_typescript
from store.api import openapi, routes

FOLDER = Path(__file__).resolve().parents[1] / "store" / "client" / "api"
NOTICE = "Written by `python -m scripts.generate_client`. Do not edit."
FIRST = ["runs", "conversations", "calls"]  # A shared type goes to the first topic that uses it.
# The gateway is for the anthropic SDK, and a run's events are read by `stream` and `follow`.
LEFT_OUT = re.compile(
    r"/(bedrock|vertex|foundry)/.*"
    r"|/v1/messages(/.*)?|/v1/models(/.*)?|/v1/files(/{file_id}(/content)?)?|/v1/.+/events"
)
EXACT_BYTES = re.compile(r"/v1/calls/.*/(request|response)")
UPLOADS = {"/v1/imports"}  # Their body is a file, which is sent as it is.
SCALARS = {"string": "str", "integer": "int", "number": "float", "boolean": "bool", "null": "None"}
MOMENTS = {"date": "date", "date-time": "datetime", "date-or-time": "date | datetime"}
IMPORTS = """
from collections.abc import AsyncGenerator, Mapping, Sequence
from datetime import date, datetime
from typing import IO, Any, Literal, NotRequired, TypedDict, Unpack, cast

from ..connection import Json, Operations, Write, segment
from ..sync_async import iteration, operation
"""


def camel(name):
    return "".join(word[:1].upper() + word[1:] for word in re.findall(r"[A-Za-z0-9]+", name))


def operations(document):
    for path, methods in document["paths"].items():
        if not LEFT_OUT.fullmatch(path):
            yield from ((method.upper(), path, each) for method, each in methods.items())


class Topic:
    def __init__(self, name, schemas, homes):
        self.name, self.schemas, self.homes = name, schemas, homes
        self.imports, self.types, self.methods = set(), [], []

    def source(self):
        group = f"class {camel(self.name)}Api(Operations):\n" + "\n\n".join(self.methods)
        parts = [f'"""{NOTICE}"""', IMPORTS + "\n".join(sorted(self.imports)), *self.types, group]
        return "\n\n".join(parts) + "\n"

    def resolved(self, schema):
        # Of a full form and a display form, the first is what a key receives.
        schema = schema.get("anyOf", [schema])[0]
        return self.schemas[schema["$ref"].rpartition("/")[2]] if "$ref" in schema else schema

    def annotation(self, schema, given=False):
        """`given` marks what the caller passes in, which may be of any compatible type."""
        if "$ref" in schema:
            return self.named(schema["$ref"].rpartition("/")[2])
        if choices := schema.get("anyOf") or schema.get("oneOf"):
            found = dict.fromkeys(self.annotation(each, given) for each in choices)
            return " | ".join(sorted(found, key="None".__eq__))
        if "enum" in schema:
            return f"Literal[{', '.join(map(repr, schema['enum']))}]"
        if schema.get("type") == "array":
            item = self.annotation(schema.get("items") or {}, given)
            return f"{'Sequence' if given else 'list'}[{item}]"
        if schema.get("type") == "object":
            value = self.annotation(schema.get("additionalProperties") or {}, given)
            shown = f"{'Mapping' if given else 'dict'}[str, {value}]"
            return "Json" if shown == "dict[str, Any]" else shown
        if given and schema.get("format") in MOMENTS:
            return f"str | {MOMENTS[schema['format']]}"
        return SCALARS.get(schema.get("type"), "Any")

    def named(self, key):
        name, schema = camel(key), self.schemas[key]
        if "properties" not in schema:
            return self.annotation(schema)
        if name not in self.homes:
            self.homes[name] = self.name
            self.define(name, self.fields(schema), "TypedDict")
        elif self.homes[name] != self.name:
            self.imports.add(f"from .{self.homes[name]} import {name}")
        return name

    def fields(self, schema, given=False):
        found = {name: self.annotation(each, given) for name, each in schema["properties"].items()}
        required = schema.get("required", ())
        return {n: each if n in required else f"NotRequired[{each}]" for n, each in found.items()}

    def define(self, name, fields, base):
        if any(map(keyword.iskeyword, fields)):
            listed = "".join(f"{field!r}: {each}," for field, each in fields.items())
            self.types.append(f"{name} = TypedDict({name!r}, {{{listed}}})")
        else:
            lines = "".join(f"    {field}: {each}\n" for field, each in fields.items())
            self.types.append(f"class {name}({base}):\n{lines or '    pass'}")

    def keywords(self, method, path, operation):
        """The type of an operation's keyword arguments, and which of a write's go in the query."""
        query = [p for p in operation["parameters"] if p["in"] == "query" and p["name"] != "stream"]
        schema = {
            "properties": {each["name"]: each["schema"] for each in query},
            "required": [each["name"] for each in query if each["required"]],
        }
        if path not in UPLOADS and (body := operation.get("requestBody")):
            sent = self.resolved(body["content"]["application/json"]["schema"])
            schema["properties"] |= sent["properties"]
            schema["required"] += sent.get("required", [])
        fields = self.fields(schema, given=True)
        fields = {n + "_" * keyword.iskeyword(n): each for n, each in fields.items()}
        fields.pop("stream", None)
        is_write = any(each["name"] == "Idempotency-Key" for each in operation["parameters"])
        if not fields:
            return ("Write" if is_write else None), []
        name = f"{camel(operation['operationId'])}Fields"
        self.define(name, fields, "Write" if is_write else "TypedDict")
        return name, [each["name"] for each in query if method != "GET"]

    def add(self, method, path, operation):
        keywords, in_query = self.keywords(method, path, operation)
        names = re.findall(r"{(\w+)", path)
        parameters = ["self", *(f"{name}: str" for name in names)]
        target = "f" * bool(names) + json.dumps(re.sub(r"{(\w+)[^}]*}", r"{segment(\1)}", path))
        arguments = f"{method!r}, {target}, {'fields' if keywords else '{}'}"
        content = operation["responses"]["200"]["content"]
        answer = content.get("application/json", {}).get("schema")
        page = self.resolved(answer).get("properties", {}) if answer else {}
        name, summary = operation["operationId"], operation["summary"]
        last = [f"**fields: Unpack[{keywords}]"] * bool(keywords)
        if "next_page" in page:
            is_plain = page.keys() == {"data", "next_page"}
            self.method(
                f"@iteration\ndef {name if is_plain else f'iter_{name}'}",
                [*parameters, *last],
                f"AsyncGenerator[{self.annotation(page['data']['items'])}, None]",
                summary if is_plain else f"The `data` of every page of `{name}`.",
                f"return self._connection.items({arguments})",
            )
            if is_plain:
                return
        arguments += f", in_query={in_query}" * bool(in_query)
        if path in UPLOADS:
            parameters.append("data: bytes")
            arguments += ", body=data"
        if answer is None:
            parameters.append("into: IO[bytes]")
            returns, code = "None", f"await self._connection.download({arguments}, into=into)"
        elif EXACT_BYTES.fullmatch(path):
            returns, code = "bytes", f"return await self._connection.raw({arguments})"
        else:
            returns = self.annotation(answer.get("anyOf", [answer])[0])
            code = f"return cast({returns}, await self._connection.json({arguments}))"
        self.method(f"@operation\nasync def {name}", [*parameters, *last], returns, summary, code)

    def method(self, opening, parameters, returns, summary, code):
        summary = "\n    ".join(textwrap.wrap(summary, 86))
        text = f'{opening}({", ".join(parameters)}) -> {returns}:\n    """{summary}"""\n    {code}'
        self.methods.append(textwrap.indent(text, "    "))


def sources():
    """The text of each module by its file name, before formatting."""
    routes.load()
    document, homes = openapi.document(), {}
    found = list(operations(document))
    names = dict.fromkeys([*FIRST, *sorted(each["tags"][0] for _, _, each in found)])
    topics = [Topic(name, document["components"]["schemas"], homes) for name in names]
    for topic in topics:
        for method, path, operation in sorted(found, key=lambda each: (each[1], each[0])):
            if operation["tags"][0] == topic.name:
                topic.add(method, path, operation)
    imports = "".join(f"from .{name} import *\n" for name in names)
    bases = ", ".join(f"{camel(name)}Api" for name in names)
    package = (
        f'"""A method for each route, and the types of its JSON.\n\n{NOTICE}\n"""\n\n'
        f"# ruff: noqa: F403, F405\n{imports}\n\nclass Api({bases}):\n    pass\n"
    )
    return {"__init__.py": package} | {f"{topic.name}.py": topic.source() for topic in topics}


def write(folder):
    written = sources()
    folder.mkdir(exist_ok=True)
    for old in folder.glob("*.py"):
        if old.name not in written:
            old.unlink()
    for name, source in written.items():
        (folder / name).write_text(source)
    options = ["--quiet", "--no-cache", "--config", "pyproject.toml", folder]
    for command in (["check", "--select", "F401,I", "--fix"], ["format"]):
        ruff = [sys.executable, "-m", "ruff", *command, *options]
        subprocess.run(ruff, check=True, cwd=FOLDER.parents[2])


if __name__ == "__main__":
    write(FOLDER)
    generate_typescript.FILE.write_text(generate_typescript.source())
