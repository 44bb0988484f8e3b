"""What the public headers declare, according to Clang."""

import json
import re
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from linters.toolchain import ROOT, llvm_tool

Node = dict[str, Any]

HEADERS = sorted(path.relative_to(ROOT) for path in ROOT.glob("*/include/hagane/*.h"))
CLASSES = {"CXXRecordDecl", "ClassTemplatePartialSpecializationDecl"}
FUNCTIONS = {"FunctionDecl", "CXXMethodDecl", "CXXConversionDecl"}
OTHERS = {"EnumDecl", "EnumConstantDecl", "TypeAliasDecl", "ConceptDecl", "VarDecl", "FieldDecl", "UsingDecl"}


@dataclass
class Entity:
    members: set[str] = field(default_factory=set)
    # Of an aggregate: its fields in their order, each with its initialiser as it is written.
    fields: list[tuple[str, str | None]] = field(default_factory=list)


def clang(*arguments: str | Path, source: str = "") -> str:
    folders = [f"-I{folder}" for folder in ROOT.glob("*/include")]
    command = [llvm_tool("clang++"), "-std=c++20", "-Wall", "-Wextra", "-Werror", *folders, *arguments]
    result = subprocess.run(command, input=source, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    return result.stdout


def namespaces() -> Iterator[Node]:
    """Each block of namespace hagane."""
    source = "".join(f"#include <hagane/{header.name}>\n" for header in HEADERS)
    dump = ["-Xclang", "-ast-dump=json", "-Xclang", "-ast-dump-filter=hagane"]
    text = clang("-fsyntax-only", *dump, "-xc++", "-", source=source)
    file = ""

    def with_file(node: Node) -> Node:  # Clang names a place's file only where it changes.
        nonlocal file
        if "offset" in node:
            file = node.setdefault("file", file)
        return node

    decoder = json.JSONDecoder(object_hook=with_file)
    for start in re.finditer(r"^\{", text, re.MULTILINE):
        node = decoder.raw_decode(text, start.start())[0]
        if node["kind"] == "NamespaceDecl":
            yield node


def declarations(scope: Node, accesses: tuple[str, ...] = ("public", "protected")) -> Iterator[Node]:
    """Those that a user names: no constructors, overrides, friends or forward declarations."""
    access = "private" if scope.get("tagUsed") == "class" else "public"
    for node in scope.get("inner", []):
        if node["kind"] == "AccessSpecDecl":
            access = node["access"]
        if node["kind"].endswith("TemplateDecl"):
            node = next(part for part in node["inner"] if re.search(r"(?<!Parm)Decl$", part["kind"]))
        if access not in accesses or node.get("isImplicit") or node.get("name") == "operator=":
            continue
        overrides = any(part["kind"] in ("OverrideAttr", "FinalAttr") for part in node.get("inner", []))
        if node["kind"] in CLASSES:
            if node.get("completeDefinition"):
                yield node
        elif node["kind"] in {"NamespaceDecl", *OTHERS, *FUNCTIONS} and not overrides:
            yield node


def name_of(node: Node) -> str:
    """An operator is its symbol, or the type that it converts to."""
    if node["kind"] == "CXXConversionDecl":
        return "operator " + node["type"]["qualType"].split()[0]
    return re.sub(r"^operator(?=\W)|.*::", "", node["name"])


def initialiser(node: Node) -> str | None:
    if not node.get("hasInClassInitializer"):
        return None
    rest = Path(node["loc"]["file"]).read_bytes()[node["loc"]["offset"] :].decode()
    return rest[rest.index("=") + 1 : rest.index(";")].strip()


def public_names() -> dict[str, dict[str, Entity]]:
    """By header, and then by the name within namespace hagane."""
    found: list[tuple[str, Node]] = []
    hidden: dict[str, list[Node]] = {}

    def visit(scope: Node, prefix: str) -> None:
        for node in declarations(scope):
            if node["kind"] == "NamespaceDecl":
                visit(node, f"{prefix}{node['name']}::")
            elif "detail::" in prefix:
                hidden.setdefault(node["name"], []).append(node)
            else:
                found.append((prefix + name_of(node), node))
                if node["kind"] in CLASSES:
                    for inner in declarations(node):
                        if inner["kind"] in {"EnumDecl", *CLASSES}:
                            found.append((f"{prefix}{node['name']}::{inner['name']}", inner))

    def inherited(node: Node, seen: frozenset[str] = frozenset()) -> Iterator[str]:
        """What it has from the classes in `detail` that it derives from or stands for."""
        types = [node["type"]] if node["kind"] == "TypeAliasDecl" else [base["type"] for base in node.get("bases", [])]
        for word in {word for type_ in types for word in re.findall(r"\w+", type_["qualType"])} - seen:
            for base in hidden.get(word, []):
                members = declarations(base, ("public",)) if base["kind"] in CLASSES else ()
                yield from (name_of(member) for member in members if member["kind"] in {"FieldDecl", *FUNCTIONS})
                yield from inherited(base, seen | {word})

    for block in namespaces():
        visit(block, "")

    headers: dict[str, dict[str, Entity]] = {header.name: {} for header in HEADERS}
    for name, node in found:
        header = Path(node["loc"].get("expansionLoc", node["loc"])["file"]).name
        entity = headers[header].setdefault(name, Entity())
        entity.members.update(inherited(node))
        if node["kind"] in {"EnumDecl", *CLASSES}:
            members = [it for it in declarations(node) if it["kind"] not in {"EnumDecl", "UsingDecl", *CLASSES}]
            entity.members.update(map(name_of, members))
            if node.get("definitionData", {}).get("isAggregate"):
                entity.fields = [(it["name"], initialiser(it)) for it in members if it["kind"] == "FieldDecl"]
    return headers
