"""A model on kernels works with the rest of PyTorch."""

import copy
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module

import pytest
import torch
from torch.autograd import forward_ad
from torch.utils.data import DataLoader

import sr_kernels as srk

from ..equivalence import randomize_parameters

pytestmark = pytest.mark.usefixtures("launches")


MODELS = {
    "FECAN": lambda: srk.models.FECAN(scale=2, channels=12, blocks=1, groups=2),
    "EIMDN": lambda: srk.models.EIMDN(scale=2, channels=8, middle_blocks=1, deep_blocks=1),
    "IMDN": lambda: srk.models.IMDN(scale=2, channels=8, blocks=4),
}


@pytest.fixture(params=MODELS)
def model(request):
    return randomize_parameters(MODELS[request.param]())


@pytest.fixture
def x():
    return torch.rand(2, 3, 9, 11)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_copy_is_fused_and_has_its_own_weights(model, x, clone, launches):
    copied, expected = clone(model), model(x)
    first_launches = launches.copy()
    randomize_parameters(model)
    assert torch.equal(copied(x), expected)
    assert launches == 2 * first_launches != []


def test_compile_keeps_the_kernels(model, x, launches):
    torch.compiler.reset()
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    for image in (x, torch.rand(3, 3, 12, 7)):
        expected, kernels = model(image), set(launches)
        launches.clear()
        assert torch.equal(compiled(image), expected)
        assert set(launches) == kernels != set()
    launches.clear()
    with srk.use_backend("reference"):
        torch.testing.assert_close(compiled(x), model(x))
    assert not launches


@pytest.mark.parametrize("dynamic", [False, True])
def test_compile_keeps_the_backward_kernels(model, x, dynamic, launches):
    torch.compiler.reset()
    compiled = torch.compile(model, fullgraph=True, dynamic=dynamic, backend="aot_eager")
    expected = torch.autograd.grad(model(x).square().sum(), list(model.parameters()))
    loss = compiled(x).square().sum()
    launches.clear()
    torch.testing.assert_close(torch.autograd.grad(loss, list(model.parameters())), expected, rtol=1e-4, atol=1e-3)
    assert set(launches) == {"backward"}


@torch.no_grad()
def test_one_dynamic_graph_serves_every_size(model):
    torch.compiler.reset()
    compiled = torch.compile(model, fullgraph=True, dynamic=True, backend="aot_eager")
    compiled(torch.rand(2, 3, 17, 19))
    with torch.compiler.set_stance("fail_on_recompile"):
        image = torch.rand(5, 3, 22, 31)
        result = compiled(image)
    assert torch.equal(result, model(image))


@pytest.mark.parametrize("strict", [False, True])
def test_export_holds_only_standard_ops_and_takes_named_dynamic_sizes(model, x, strict):
    sizes = {axis: torch.export.Dim(name) for axis, name in ((0, "batch"), (2, "height"), (3, "width"))}
    program = torch.export.export(model, (x,), dynamic_shapes=[sizes], strict=strict)
    assert "sr_kernels" not in {getattr(node.target, "namespace", None) for node in program.graph.nodes}
    for image in (x, torch.rand(3, 3, 14, 5)):
        torch.testing.assert_close(program.module()(image), model(image))


@pytest.fixture
def replicate(monkeypatch):
    """The `replicate` of DataParallel, with differentiable copies on the CPU instead of a broadcast to GPUs."""

    def broadcast_tensors(tensors, devices, detach):
        return [[tensor.detach() if detach else tensor.clone() for tensor in tensors] for _ in devices]

    module = import_module("torch.nn.parallel.replicate")
    monkeypatch.setattr(module, "_broadcast_coalesced_reshape", broadcast_tensors)
    return lambda model: module.replicate(model, [0, 1])


def test_data_parallel_replicas_are_fused(model, x, replicate, launches):
    expected = model(x)
    expected_launches = launches.copy()
    launches.clear()
    actual = torch.cat([replica(image) for replica, image in zip(replicate(model), x.chunk(2), strict=True)])
    assert launches == 2 * expected_launches != []
    assert torch.equal(actual, expected)
    gradients = [torch.autograd.grad(y.mean(), list(model.parameters())) for y in (actual, expected)]
    torch.testing.assert_close(*gradients)


@torch.no_grad()
def test_a_replica_uses_and_releases_its_own_weights(model, x, replicate):
    expected, replica = model(x), replicate(model)[1]
    reference = weakref.ref(replica.upsample.bias.add_(1))
    torch.testing.assert_close(replica(x), expected + 1)
    del replica
    assert reference() is None
    assert torch.equal(model(x), expected)


def test_a_replica_runs_the_hooks_of_its_layers(model, x, replicate):
    model.head.register_forward_hook(lambda _, inputs, output: -output)
    assert torch.equal(replicate(model)[1](x), model(x))


def test_function_transforms(model, x):
    torch.testing.assert_close(torch.func.vmap(model)(x[:, None])[:, 0], model(x))
    gradient = torch.func.grad(lambda image: model(image).sum())(x)
    torch.testing.assert_close(gradient, torch.autograd.grad(model(x.requires_grad_()).sum(), x)[0], rtol=0, atol=1e-4)


def test_forward_derivatives(model, x):
    with forward_ad.dual_level():
        tangent = forward_ad.unpack_dual(model(forward_ad.make_dual(x, x))).tangent
    torch.testing.assert_close(tangent, torch.func.jvp(model, (x,), (x,))[1])


def test_autocast_gives_what_the_reference_gives(model, x):
    with torch.autocast("cpu"):
        result = model(x)
        with srk.use_backend("reference"):
            assert torch.equal(result, model(x))


def test_channels_last(model, x):
    expected = model(x)
    layout = torch.channels_last
    assert torch.equal(model.to(memory_format=layout)(x.contiguous(memory_format=layout)), expected)


def test_several_threads(model):
    images = [torch.rand(1, 3, 30 + i, 50 - i) for i in range(12)]
    with ThreadPoolExecutor(4) as pool:
        assert all(map(torch.equal, pool.map(model, images), map(model, images)))


def test_forked_data_loader(model, x):
    expected = model.requires_grad_(False)(x)
    loader = DataLoader([x], None, collate_fn=model, num_workers=1, multiprocessing_context="fork", timeout=60)
    assert torch.equal(next(iter(loader)), expected)
