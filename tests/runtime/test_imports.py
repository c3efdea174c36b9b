"""Imports point one way, including those inside functions and under TYPE_CHECKING."""

import ast
import subprocess
import sys
from graphlib import TopologicalSorter
from importlib.util import resolve_name

from ..conftest import ROOT

PATHS = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in (ROOT / "sr_kernels").rglob("*.py")
}


def find_imported_modules(module):
    path = PATHS[module]
    package = module if path.name == "__init__.py" else module.rpartition(".")[0]
    imported = set()
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            source = resolve_name("." * node.level + (node.module or ""), package)
            imported |= {name if (name := f"{source}.{alias.name}") in PATHS else source for alias in node.names}
    return imported & PATHS.keys()


def test_there_is_no_import_cycle():
    graph = {module: find_imported_modules(module) for module in PATHS}
    assert "sr_kernels.ops.conv2d.triton_kernels" in graph["sr_kernels.ops.conv2d"]
    TopologicalSorter(graph).prepare()  # raises CycleError with the cycle


def test_a_package_imports_only_lower_layers():
    layers = [f"sr_kernels.{name}" for name in ("autodiff", "runtime", "ops", "nn", "models")]
    for index, layer in enumerate(layers):
        higher_layers = tuple(layers[index + 1 :])
        for module in (module for module in PATHS if module.startswith(layer)):
            assert not [name for name in find_imported_modules(module) if name.startswith(higher_layers)], module


def test_a_model_runs_without_importing_triton_or_dynamo():
    code = (
        "import sys, torch, sr_kernels as srk; srk.models.FECAN(blocks=1)(torch.rand(3, 4, 4)); "
        "print([name for name in ('triton', 'torch._dynamo') if name in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).strip() == "[]"
