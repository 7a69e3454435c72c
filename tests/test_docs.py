"""The code in the README, the docs and the examples runs, and gives what it is meant to show."""

import ast
import pkgutil
import re
import runpy
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest
from PIL import Image

ROOT = Path(__file__).parents[1]


def blocks_of(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.S | re.M)


PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if blocks_of(page)]


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    plt.close("all")


def faults_of(blocks, capsys):
    """Run a page's code. It must use all that it imports from us, and end with sound results."""
    names, tree = {"__name__": "__main__"}, ast.parse("\n".join(blocks))
    for block in blocks:
        exec(block, names)
    ours = [n for n in ast.walk(tree) if isinstance(n, ast.ImportFrom) and "deepmix" in n.module]
    imported = {alias.asname or alias.name for node in ours for alias in node.names}
    unused = imported - {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    faults = [f"{name} is never used" for name in sorted(unused)]
    printed = capsys.readouterr().out
    faults += [f"it prints {word}" for word in re.findall(r"\b(?:nan|inf)\b", printed)]
    faults += [
        f"{name} has no finite value"
        for name, value in names.items()
        if isinstance(value, float | np.ndarray)
        and np.asarray(value).dtype.kind == "f"
        and not np.isfinite(value).any()
    ]
    made = any(type(value).__module__.startswith("deepmix") for value in names.values())
    arrays = any(isinstance(value, np.ndarray) for value in names.values())
    return faults + ["it makes nothing"] * (not (made or arrays or re.search(r"\d", printed)))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page, capsys):
    assert faults_of(blocks_of(page), capsys) == []


def test_the_check_of_a_page_can_fail(capsys):
    idle = ["from deepmix import GaussianMixture", "score = float('nan'); print(score)"]
    assert faults_of(idle, capsys) == [
        "GaussianMixture is never used",
        "it prints nan",
        "score has no finite value",
        "it makes nothing",
    ]


def functions_in(text):
    return set(re.findall(r"`([\w/]+)\.py:([\w.]+)`", text))


def test_the_source_that_the_docs_name_exists():
    """docs/model.md ties each equation to its function, and other pages name files."""
    assert len(functions_in((ROOT / "docs/model.md").read_text(encoding="utf-8"))) > 20
    text = "".join(page.read_text(encoding="utf-8") for page in ROOT.glob("docs/*.md"))
    files = re.findall(r"`(\w+/[\w/]+\.py)`", text)
    assert files
    for module, name in functions_in(text):
        pkgutil.resolve_name(f"deepmix.{module.replace('/', '.')}:{name}")
    assert [f for f in files if not ((ROOT / f).exists() or (ROOT / "deepmix" / f).exists())] == []


@pytest.mark.parametrize("name", ["README.md", "CHANGELOG.md"])
def test_links_from_outside_the_site(name):
    """mkdocs checks those within it."""
    links = re.findall(r"\]\(([^)#]+)#?([^)]*)\)", (ROOT / name).read_text(encoding="utf-8"))
    assert links
    for path, anchor in links:
        assert (ROOT / path).exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", (ROOT / path).read_text(encoding="utf-8"), re.M)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]


def test_the_gallery_names_every_example():
    named = re.findall(r"`(\w+\.py)`", (ROOT / "docs/gallery.md").read_text(encoding="utf-8"))
    assert set(named) == {script.name for script in ROOT.glob("examples/*.py")}


# What each example must print. A name that ends in .png is a picture that it must draw.
SHOWN = {
    "anomaly_map": ["anomaly.png"],
    "carry_labels": [r"Sample 2: .* (9[89]|100)\.\d% of the cells are right"],
    "cluster_table": [r"ARI against the cultivars: (0\.9|1\.0)", "search.png"],
    "color_transfer": ["color_transfer.png"],
    "drift": [r"^No change was found", r"^price: the mean rose .*\(\+30%\)", "drift.png"],
    "grid_search": [r"layer_sizes"],
    "nearest_documents": [r"\[sport\]\n +the team wins", r"\[food\]\n +a cook"],
    "outliers": [r"^2\d rows flagged; 20 of the 20 planted"],
    "pipeline": [r"^no mixture: accuracy 0\.8", r"^Deep.*accuracy (0\.9[89]|1)"],
    "regression": [r"x = 0.6: mean of y .0\.0\d, quartiles -0\.[78]\d, \+0\.[78]\d"],
    "restore_photograph": ["restore.png"],
    "sinkhorn_epsilon": [r"1e-07: cost (0\.\d+),.*\nexact: cost \1", "sinkhorn_epsilon.png"],
    "textures": [rf"{kind} 1: nearest is {kind} 2" for kind in ("brick", "grass", "gravel")],
}


@pytest.mark.parametrize("script", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.name)
@pytest.mark.slow
def test_example(script, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [str(script)])
    runpy.run_path(str(script), run_name="__main__")
    printed = capsys.readouterr().out
    for shown in SHOWN[script.stem]:
        if shown.endswith(".png"):
            with Image.open(shown) as picture:
                assert (np.asarray(picture.convert("L")) < 250).mean() > 0.02
        else:
            assert re.search(shown, printed, re.M)
