"""The rules of docs/contributing.md that a program can check."""

import ast
import doctest
import importlib
import inspect
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1] / "deepmix"
# A package imports only those before it.
ORDER = ["mixture", "tables", "selection", "clusters", "transport", "drift", "_pictures"]
ORDER += ["patches", "_saving", "restore", "plot", "_cli"]
MODULES = ["deepmix", "deepmix.patches", "deepmix.restore", "deepmix.transport", "deepmix.plot"]
PUBLIC = {
    f"{module.__name__}.{name}": getattr(module, name)
    for module in map(importlib.import_module, MODULES)
    for name in module.__all__
}


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}".split(".") for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)


def test_packages_import_one_way_and_nothing_private():
    wrong = []
    for path in ROOT.rglob("*.py"):
        home = path.relative_to(ROOT).parts[0]
        for top, *names in imports_of(path):
            if top == "deepmix" and names and names[0] in ORDER and names[0] != home:
                backwards = home in ORDER and ORDER.index(names[0]) > ORDER.index(home)
                if backwards or any(name.startswith("_") for name in names[1:]):
                    wrong.append(f"{path.relative_to(ROOT)}: {'.'.join(names)}")
    assert wrong == []


def test_no_folder_has_more_than_16_files():
    folders = {path.parent for path in ROOT.rglob("*.py")}
    assert [f for f in folders if sum(path.is_file() for path in f.iterdir()) > 16] == []


def sections_of(value):
    return set(re.findall(r"^(\w[\w ]*)\n-{4,}$", inspect.getdoc(value) or "", re.M))


@pytest.mark.parametrize("name", PUBLIC)
def test_docstrings_are_whole(name):
    value = PUBLIC[name]
    routines = [value]
    if inspect.isclass(value):
        assert {"Examples", "References"} <= sections_of(value)
        assert sections_of(value) & {"Parameters", "Attributes"}
        members = inspect.getmembers(value, inspect.isroutine)
        ours = [(key, m) for key, m in members if "deepmix" in (getattr(m, "__module__", "") or "")]
        routines = [m for key, m in ours if key[0] != "_"]
    for routine in routines:
        signature, text = inspect.signature(routine), inspect.getdoc(routine)
        parameters = [p for p in signature.parameters if p not in ("self", "cls")]
        needed = {"Parameters"} if parameters else set()
        needed |= set() if signature.return_annotation is None else {"Returns"}
        assert needed <= sections_of(routine), routine.__qualname__
        assert [p for p in parameters if not re.search(rf"\b{p}\b", text)] == [], (
            routine.__qualname__
        )


@pytest.mark.parametrize("name", [name for name, v in PUBLIC.items() if ">>>" in (v.__doc__ or "")])
def test_examples_in_docstrings_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = dict(vars(inspect.getmodule(PUBLIC[name])))
    example = doctest.DocTestParser().get_doctest(
        inspect.getdoc(PUBLIC[name]), names, name, None, 0
    )
    result = doctest.DocTestRunner().run(example)
    assert result.attempted and not result.failed
