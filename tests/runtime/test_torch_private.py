"""The private PyTorch APIs exist, behave as assumed, and are used in one module only."""

import ast
from functools import reduce
from pathlib import Path

import pytest
import torch

from sr_kernels.runtime import torch_private

ROOT_NAMES = {"torch": torch, "nn": torch.nn, "Tensor": torch.Tensor}
PACKAGE_DIRECTORY = Path(torch_private.__file__).parent.parent


def is_private(attribute):
    """The `torch._foreach_*` functions are documented API, despite their names."""
    return attribute.startswith("_") and not attribute.startswith(("__", "_foreach_"))


def find_private_names(path):
    """Return the dotted names under torch in a source file that have a private component."""
    names = set()
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Attribute):
            names.add(ast.unparse(node))
        elif isinstance(node, ast.ImportFrom):
            names.update(f"{node.module}.{alias.name}" for alias in node.names)
    components = {name: name.split(".") for name in names if name.replace(".", "_").isidentifier()}
    return sorted(
        name
        for name, (root, *attributes) in components.items()
        if root in ROOT_NAMES and any(map(is_private, attributes))
    )


@pytest.mark.parametrize("name", find_private_names(Path(torch_private.__file__)))
def test_torch_has_the_private_api(name):
    if "_cuda_" in name and not torch.backends.cuda.is_built():
        pytest.skip("this build of torch has no CUDA")
    root, *attributes = name.split(".")
    reduce(getattr, attributes, ROOT_NAMES[root])


def test_modules_have_the_private_attributes():
    keys = {torch_private.CHILDREN_KEY, torch_private.PARAMETERS_KEY, *torch_private.HOOK_KEYS}
    assert keys <= vars(torch.nn.Module()).keys()
    assert torch_private.REPLICA_KEY in vars(torch.nn.Module()._replicate_for_data_parallel())
    assert set(torch_private.FORWARD_METHOD_NAMES) <= vars(torch.nn.Conv2d).keys()


def test_dynamo_marks_constant_functions_in_the_same_way():
    marks = [
        vars(mark(lambda: 0)) for mark in (torch_private.assume_constant_result, torch.compiler.assume_constant_result)
    ]
    assert marks[0] == marks[1]


def test_a_dict_version_changes_with_each_attribute_write():
    layer = torch.nn.Conv2d(1, 1, 1)
    versions = torch_private.get_dict_versions([vars(layer)])
    assert torch_private.get_dict_versions([vars(layer)]) == versions
    for i in range(200):  # enough for the interpreter to specialize the writes
        layer.groups = i + 2
        versions += torch_private.get_dict_versions([vars(layer)])
    del layer.groups
    versions += torch_private.get_dict_versions([vars(layer)])
    assert len(set(versions)) == len(versions)


@pytest.mark.parametrize(
    "change",
    [
        torch.Tensor.double,
        torch.Tensor.t,
        torch._neg_view,
        lambda tensor: tensor[:1],
        lambda tensor: tensor.to("meta"),
        lambda tensor: tensor.as_subclass(type("Subclass", (torch.Tensor,), {})),
    ],
)
def test_a_tensor_guard_compares_metadata(change):
    guard = torch_private.create_tensor_guard([torch.ones(2, 2)])
    assert guard(torch.zeros(2, 2))
    assert not guard(change(torch.zeros(2, 2)))


def test_no_other_module_uses_a_private_api():
    names = {
        path.relative_to(PACKAGE_DIRECTORY).as_posix(): find_private_names(path)
        for path in PACKAGE_DIRECTORY.rglob("*.py")
        if path.name != "torch_private.py"
    }
    assert {path: used for path, used in names.items() if used} == {}
