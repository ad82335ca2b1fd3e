"""Imports point one way, down the list in docs/architecture.md."""

import ast
import re
from pathlib import Path

import sfumato

LAYERS = [
    {"__main__"},
    {"cli"},
    {"plot"},
    {"report"},
    {"persistence"},
    {"analysis", "metrics"},
    {"estimators"},
    {"files"},
    {"selection"},
    {"default"},
    {"optimize"},
    {"model"},
    {"families"},
    {"transforms"},
    {"columns"},
    {"blocks"},
    {"engines"},
    {"datasets"},
    {"arrays", "limits", "wording", "__init__"},
]


def imported_modules(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom):
            yield node.module
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def test_no_module_imports_from_a_layer_above_it():
    depth = {name: position for position, layer in enumerate(LAYERS) for name in layer}
    root = Path(sfumato.__file__).parent
    upward = [
        (str(path.relative_to(root)), module)
        for path in root.rglob("*.py")
        for module in imported_modules(path)
        if module.startswith("sfumato.")
        and depth[module.split(".")[1]] < depth[Path(path.relative_to(root).parts[0]).stem]
    ]
    assert upward == []


def test_commands_and_analyses_know_no_engine_and_no_private_method():
    engines = r"is_lazy|is_partitioned|in_memory|LocalData|PartitionedData|\w*Parts|OnePart|memmap"
    root, found = Path(sfumato.__file__).parent, []
    paths = [
        path for layer in ("cli", "analysis", "report") for path in (root / layer).rglob("*.py")
    ]
    assert len(paths) > 20
    for path in paths:
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            name = next(
                filter(None, (getattr(node, key, "") for key in ("id", "attr", "name"))), ""
            )
            is_foreign = isinstance(node, ast.Attribute) and ast.unparse(node.value) != "self"
            is_private = re.fullmatch(r"_(?!_|replace$|fields$|asdict$)\w+", name)
            if re.fullmatch(engines, name) or (is_foreign and is_private):
                found.append((path.name, name))
    assert found == []
