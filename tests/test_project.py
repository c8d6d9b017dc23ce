import ast
import graphlib
import re
from pathlib import Path

import matplotlib
import pytest

from jaxgd import _compiler

ROOT = Path(__file__).parent.parent
# From the bottom. A module may import from its own part and from lower layers.
LAYERS = [
    ["errors", "blas", "fingerprint", "masks"],
    ["machine"],
    ["arrays", "validation", "signatures"],
    ["names", "usercode", "storage"],
    ["expressions"],
    ["gradient_check"],
    ["core", "solvers", "tables"],
    ["optimizers"],
    ["problems"],
    ["_compiler"],
    ["objective", "notation"],
    ["status"],
    ["execution"],
    ["api"],
    ["analysis", "comparison"],
    ["fitting"],
    ["figures"],
    ["web"],
    ["experiment"],
    ["cli"],
    ["__init__", "__main__"],
]
HEIGHTS = {part: height for height, parts in enumerate(LAYERS) for part in parts}
FILES = list(ROOT.glob("jaxgd/**/*.py"))
PLAN = ["plan", "groups", "kernel", "block"]  # what only `execution` may look into
PAGES = [
    page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if "```python" in page.read_text("utf-8")
]


def imported(file):
    for node in ast.walk(ast.parse(file.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_imports_point_down_and_use_no_private_api():
    assert FILES
    for file in FILES:
        part = file.relative_to(ROOT).parts[1].removesuffix(".py")
        for name in imported(file):
            package, *rest = name.split(".")
            assert package == "jaxgd" or not any(re.match("_[a-z]", piece) for piece in rest), (file, name)
            assert part != "cli" or package not in ("jax", "optax"), (file, name)
            if package == "jaxgd" and rest and rest[0] not in (part, "__version__"):
                assert HEIGHTS[rest[0]] < HEIGHTS[part], (file, name)
                assert rest[0] != "_compiler" or rest[1] in _compiler.__all__, (file, name)
                assert rest[:2] not in [["execution", inner] for inner in PLAN], (file, name)


def test_no_modules_import_each_other():
    modules = {".".join(file.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): file for file in FILES}
    needs = {
        module: {name if name in modules else name.rpartition(".")[0] for name in imported(file)} - {module}
        for module, file in modules.items()
    }
    assert len(list(graphlib.TopologicalSorter(needs).static_order())) > len(modules)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_of_the_manual_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    matplotlib.use("agg")
    names = {"__name__": "example"}
    for example in re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE):
        exec(compile(example, page.name, "exec"), names)
    assert "jaxgd" in names or len(names) > 2
