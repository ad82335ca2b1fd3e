"""Imports point one way, down the list in docs/architecture.md."""

import ast
from pathlib import Path

import sfumato

LAYERS = [
    {"__main__"},
    {"cli"},
    {"files", "report", "plot"},
    {"analysis", "metrics"},
    {"estimators"},
    {"auto"},
    {"search"},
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
