"""The manual's examples, the docstrings' examples, and the direction of imports."""

import ast
import doctest
import importlib
import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
LAYERS = ["imaging", "models", "inference", "diagnostics", "workflows"]
SOURCES = sorted(path.relative_to(ROOT) for layer in LAYERS for path in (ROOT / layer).rglob("*.py"))
PAGES = [
    page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if "```python" in page.read_text()
]


def test_each_folder_imports_only_from_those_before_it():
    for path in SOURCES:
        package = ["cardiobayes", *path.parts[:-1]]
        for node in ast.walk(ast.parse((ROOT / path).read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                level, module = getattr(node, "level", 0), getattr(node, "module", None)
                base = package[: len(package) - level + 1] if level else []
                for alias in node.names:
                    top, *rest = ".".join(filter(None, [*base, module, alias.name])).split(".")
                    assert top != "cardiobayes" or LAYERS.index(rest[0]) <= LAYERS.index(path.parts[0]), path


@pytest.mark.parametrize("path", [path for path in SOURCES if ">>>" in (ROOT / path).read_text()], ids=str)
def test_docstring_examples(path):
    result = doctest.testmod(importlib.import_module(".".join(["cardiobayes", *path.with_suffix("").parts])))
    assert result.attempted and not result.failed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_manuals_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = page.read_text()
    if "out/posterior.nc" in text:
        from cardiobayes.inference import sample
        from cardiobayes.models import fermi_hbm, simulate_perfusion

        Path("out").mkdir()
        sample(fermi_hbm(simulate_perfusion(1, pixels=60).study()), 20, cores=1).to_netcdf("out/posterior.nc")
    namespace = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)), namespace)
    assert {"trace", "tracks"} & set(namespace)


def test_the_api_page_is_current():
    page = runpy.run_path(str(ROOT / "docs" / "make_api.py"))["page"]()
    assert page == (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    assert "PerfusionParts.enhancement(parameters, delay)" in page


def test_the_default_models_page_names_every_prior():
    from cardiobayes.models import fermi_lesion, simulate_scanner

    page = (ROOT / "docs" / "default-model.md").read_text(encoding="utf-8")
    model = fermi_lesion(simulate_scanner(1, pixels=150, frames=30, breathing=0).study())
    assert not [rv.name for rv in model.free_RVs if f"`{rv.name}`" not in page]
