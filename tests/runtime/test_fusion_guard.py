"""A modified block must compute what its layers compute, and not what the fused op assumes."""

import copy
import pickle
import weakref

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, prune

import sr_kernels as srk
from sr_kernels.models.hfem import HFEM
from sr_kernels.models.imdn import IMDB

from ..equivalence import assert_module_matches, randomize_parameters


def double_output(module, inputs, output):
    return 2 * output


def create_replacement(path, layer):
    return lambda model: model.set_submodule(path, layer)


def add_branch(model):
    model.blocks[0].mlska.branches = nn.ModuleList([srk.nn.GatedFFN(6) for _ in range(2)])


def patch_forward(model):
    model.blocks[0].rcc.forward = torch.sin


class NegatedConv2d(nn.Conv2d):
    def forward(self, x):
        return -super().forward(x)


CHANGES = {
    "hook": lambda m: m.blocks[0].mlska.branches[2].lska.local_v.register_forward_hook(double_output),
    "pre-hook": lambda m: m.blocks[0].esa.register_forward_pre_hook(lambda _, inputs: inputs[0] + 1),
    "hook on the head": lambda m: m.head.register_forward_hook(double_output),
    "hook on the upsampler": lambda m: m.upsample.register_forward_hook(double_output),
    "hook in the tail": lambda m: m.tail.proj_in.register_forward_hook(double_output),
    "another class": create_replacement("blocks.0.norm2", nn.Identity()),
    "another padding": create_replacement(
        "blocks.0.fcb", nn.Conv2d(12, 12, 3, padding=1, groups=12, padding_mode="reflect")
    ),
    "no bias": create_replacement("blocks.0.sgff.proj_out", nn.Conv2d(12, 12, 1, bias=False)),
    "other groups": create_replacement("blocks.0.esa.attention", srk.nn.ShuffleAttention(12, 1)),
    "other branches": add_branch,
    "another epsilon": lambda m: setattr(m.blocks[0].norm1, "eps", 1.0),
    "removed bias": lambda m: setattr(m.blocks[0].rcc, "bias", None),
    "reassigned class": lambda m: setattr(m.blocks[0].rcc, "__class__", NegatedConv2d),
    "patched forward": patch_forward,
    "patched convolution": lambda m: setattr(m.blocks[0].rcc, "_conv_forward", lambda x, *_: x),
    "parametrized": lambda m: parametrizations.spectral_norm(m.blocks[0].mlska.mix).eval(),
    "pruned": lambda m: prune.l1_unstructured(m.blocks[0].rcc.requires_grad_(False), "weight", 0.5),
}


@pytest.fixture
def model():
    return randomize_parameters(srk.models.FECAN(scale=2, channels=12, blocks=1, groups=2))


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_takes_effect(model, change, launches):
    x = torch.rand(1, 3, 9, 11)
    before = model(x)
    CHANGES[change](model)
    assert not torch.allclose(model(x), before, atol=1e-3)
    assert_module_matches(model, x, "auto")
    with srk.use_backend("cpu"), pytest.raises(RuntimeError, match=r"cpu backend cannot run: .* cannot be fused"):
        model(x)


@pytest.mark.parametrize(
    ("create_module", "channels", "path"),
    [
        (lambda: srk.nn.LSKA(4, 3, 3, 2), 4, "dilated_v"),
        (lambda: srk.nn.GatedFFN(4), 4, "proj_in"),
        (lambda: srk.nn.GhostConv(4, 4), 4, "cheap"),
        (lambda: srk.nn.CoordinateAttention(4), 4, "expand_w"),
        (lambda: HFEM(6, 1), 6, "mlska.branches.1.gate"),
        (lambda: IMDB(4), 4, "stages.2"),
        (lambda: srk.models.IMDN(2, 4, 1), 3, "fuse"),
        (lambda: srk.models.EIMDN(2, 8, 0, 0), 3, "shrink"),
    ],
)
@pytest.mark.parametrize("backend", ["cpu", "gpu"])
def test_a_requested_backend_names_the_hooked_layer(create_module, channels, path, backend, kernels, fake_gpu):
    module = create_module()
    module.get_submodule(path).register_forward_hook(double_output)
    message = f"{backend} backend cannot run: {type(module).__name__} cannot be fused: its layer '{path}' is hooked"
    with srk.use_backend(backend), pytest.raises(RuntimeError, match=message):
        module(torch.rand(1, channels, 4, 5))


def test_a_requested_backend_names_a_global_hook(model, kernels):
    with (
        nn.modules.module.register_module_forward_hook(double_output),
        srk.use_backend("cpu"),
        pytest.raises(RuntimeError, match="a hook is registered for all modules"),
    ):
        model(torch.rand(1, 3, 4, 5))


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_copy_of_a_model_that_has_run_is_guarded_separately(model, clone, launches):
    x = torch.rand(1, 3, 4, 5)
    expected, copied = model(x), clone(model)
    CHANGES["hook"](copied)
    assert not torch.allclose(copied(x), expected, atol=1e-3)
    launches.clear()
    assert torch.equal(model(x), expected)
    assert "hfem_block" in launches


def test_a_shallow_copy_with_other_layers_gets_its_own_weights(model, launches):
    block = model.blocks[0]
    block(torch.rand(1, 12, 4, 5))
    replica = block._replicate_for_data_parallel()  # it shares the guard
    replica.rcc = copy.deepcopy(block.rcc)
    assert replica._fusion_guard.get_weights(replica)["rcc.bias"] is replica.rcc.bias


@torch.no_grad()
def test_a_replaced_parameter_is_not_kept_alive(model, launches):
    model(torch.rand(1, 3, 4, 5))
    reference = weakref.ref(model.blocks[0].rcc.bias)
    model.blocks[0].rcc.bias = nn.Parameter(torch.zeros(12))
    assert reference() is None


def test_a_patch_of_every_convolution_takes_effect(model, launches, monkeypatch):
    original = nn.Conv2d.forward
    monkeypatch.setattr(nn.Conv2d, "forward", lambda self, x: original(self, x) / 2)
    assert_module_matches(model, torch.rand(1, 3, 9, 11), "auto")


def test_a_hook_on_a_block_keeps_it_fused(model, launches):
    observed = []
    model.blocks[0].register_forward_hook(lambda _, inputs, output: observed.append(output.shape))
    with srk.use_backend("cpu"):
        model(torch.rand(1, 3, 4, 5))
    assert observed == [(1, 12, 4, 5)]
    assert "hfem_block" in launches


def test_global_and_backward_hooks_fire(model, launches):
    observed, rcc = [], model.blocks[0].rcc
    with nn.modules.module.register_module_forward_hook(lambda module, *_: observed.append(module)):
        model(torch.rand(1, 3, 4, 5))
    assert rcc in observed
    rcc.register_full_backward_hook(lambda *_: observed.append("backward"))
    model(torch.rand(1, 3, 4, 5)).sum().backward()
    assert "backward" in observed


def test_fusion_returns_when_the_hook_goes(model, launches):
    with model.blocks[0].rcc.register_forward_hook(double_output):
        model(torch.rand(1, 3, 4, 5))
        assert "hfem_block" not in launches
    model(torch.rand(1, 3, 4, 5))
    assert "hfem_block" in launches


def test_kernels_follow_every_write_to_a_weight(model, launches):
    x = torch.rand(1, 3, 9, 11)
    model(x)
    model.blocks[0].rcc.weight.data.mul_(-1)
    model.blocks[0].fcb.bias.data = torch.randn(12)
    model.tail.proj_in.weight = nn.Parameter(torch.randn(12, 12, 1, 1) / 4)
    assert_module_matches(model, x)
    assert launches.count("hfem_block") == 2
