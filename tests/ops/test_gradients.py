"""Each op's backward pass against autograd on its reference."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils.flop_counter import FlopCounterMode

import sr_kernels as srk
from sr_kernels.models.fecan import LSKAT
from sr_kernels.models.hfem import HFEM
from sr_kernels.models.imdn import IMDB

from ..equivalence import assert_as_accurate, randomize_parameters, run_in_strips
from .cases import SIZES, Case, any_case, every_case, every_op, get_op
from .views import to_channels_last, to_lazily_negated, to_strided

pytestmark = pytest.mark.usefixtures("launches")


@every_case
def test_matches_the_reference(case, instruction_set, launches):
    for size in SIZES:
        case.check_gradients(*case.create_gradient_inputs(*size))
    assert 2 * launches.count("backward") == len(launches) > 0


@settings(max_examples=60)
@given(any_case, st.integers(1, 3), st.integers(1, 50), st.integers(1, 150), st.integers(1, 9), st.data())
def test_matches_for_any_configuration_and_frozen_tensors(set_threads, case, batch, height, width, threads, data):
    torch.manual_seed(0)
    set_threads(threads)
    x, named, *others = case.create_gradient_inputs(batch, height, width)
    all_gradients = case.compute_gradients(x, named, *others)
    case.check_gradients(x, named, *others)
    selected_gradients = case.compute_gradients(
        x, named, *others, names_requiring_grad=data.draw(st.sets(st.sampled_from(list(all_gradients)), min_size=1))
    )
    assert all(torch.equal(gradient, all_gradients[name]) for name, gradient in selected_gradients.items())


@every_op
def test_result_does_not_depend_on_the_thread_count(case, instruction_set, set_threads):
    arguments, results = case.create_gradient_inputs(3, 45, 301), []
    for threads in (1, 2, 7, 16):
        set_threads(threads)
        results.append(torch.cat([gradient.flatten() for gradient in case.compute_gradients(*arguments).values()]))
    assert all(torch.equal(result, results[0]) for result in results)


@every_op
@pytest.mark.parametrize("view", [to_strided, to_channels_last, to_lazily_negated])
def test_views_give_the_same_result(case, view):
    x, named, options, gradient = case.create_gradient_inputs(2, 9, 21)
    actual = case.compute_gradients(
        view(x), {name: view(tensor) for name, tensor in named.items()}, options, view(gradient)
    )
    torch.testing.assert_close(actual, case.compute_gradients(x, named, options, gradient), rtol=0, atol=0)


@every_op
def test_an_empty_batch_gives_zeros(case):
    assert not any(
        gradient.any() for gradient in case.compute_gradients(*case.create_gradient_inputs(0, 4, 5)).values()
    )


@every_op
def test_a_nan_reaches_the_parameters_and_no_other_image(case):
    x, named, options, gradient = case.create_gradient_inputs(2, 9, 21)
    gradient[0, 0, 0, 0] = torch.nan
    actual = case.compute_gradients(x, named, options, gradient)
    assert actual["x"][0].isnan().any()
    assert actual["x"][1].isfinite().all()
    assert any(tensor.isnan().any() for name, tensor in actual.items() if name.endswith("bias"))


@pytest.mark.parametrize(
    "case", [Case(get_op("shuffle_attention"), 4, (1,)), Case(get_op("gated_ffn"), 3, (2, 3))], ids=str
)
def test_sums_stay_accurate_on_a_large_image(case):
    x, named, options, gradient = case.create_gradient_inputs(1, 400, 4001)
    case.check_gradients(x + 5, named, options, gradient + 1)


def test_a_black_image_has_finite_gradients():
    case = Case(get_op("imdb"), 8, (1, 0, 2))  # its attention takes a deviation, which is 0
    x, named, options, gradient = case.create_gradient_inputs(1, 4, 4)
    case.check_gradients(0 * x, {name: t * name.endswith("weight") for name, t in named.items()}, options, gradient)


def test_strips_give_the_whole_images_gradient():
    block, x = randomize_parameters(HFEM(6, 1)), torch.randn(1, 6, 70, 9)
    actual = []
    for backend, dtype in (("cpu", torch.float32), ("reference", torch.float32), ("reference", torch.float64)):
        with srk.use_backend(backend):
            y = run_in_strips(block.to(dtype), image := x.to(dtype).detach().requires_grad_(), [30, 41], block.halo)
        actual.append(torch.autograd.grad(y.square().sum(), image)[0])
    assert_as_accurate(*actual)


@every_op
def test_gradients_can_be_batched(case):
    x, named, options, gradient = case.create_gradient_inputs(1, 3, 4)
    y = case.run_all_steps(named | {"x": x.requires_grad_()}, options, "cpu")
    gradients = torch.stack([gradient, -gradient])
    (both,) = torch.autograd.grad(y, x, gradients, retain_graph=True, is_grads_batched=True)
    torch.testing.assert_close(
        torch.vmap(lambda g: torch.autograd.grad(y, x, g, retain_graph=True)[0])(gradients), both
    )
    torch.testing.assert_close(both[1], -case.compute_gradients(x, named, options, gradient)["x"], rtol=0, atol=1e-4)


def test_a_flop_counter_sees_the_backward_pass():
    y = srk.nn.GatedFFN(4)(torch.randn(1, 4, 3, 3))
    with FlopCounterMode(display=False) as counter:
        y.sum().backward()
    assert counter.get_total_flops() > 0


def test_each_gradient_is_a_tensor_of_its_own():
    layer, rate = srk.nn.GatedFFN(4), torch.ones((), requires_grad=True)
    gradients = torch.autograd.grad(layer(torch.randn(1, 4, 3, 3)).sum(), list(layer.parameters()))
    assert [gradient.untyped_storage().nbytes() for gradient in gradients] == [p.nbytes for p in layer.parameters()]
    sum(gradient.clamp_(-1, 1).mul_(rate).sum() for gradient in gradients).backward()


def record_convolutions_and_norms(module, x, backend):
    with srk.use_backend(backend):
        y = module(x.requires_grad_())
    with torch.profiler.profile() as trace:
        y.backward(torch.ones_like(y))
    names = {event.name for event in trace.events() if event.name.startswith("aten::")}
    return {name for name in names if any(word in name for word in ("conv", "norm", "mm"))}


@pytest.mark.parametrize(
    ("build", "channels"),
    [
        (lambda: HFEM(42, 3), 42),
        (lambda: LSKAT(42), 42),
        (lambda: IMDB(64), 64),
        (lambda: IMDB(64, srk.nn.GhostConv, srk.nn.CoordinateAttention), 64),
        (lambda: srk.models.FECAN(blocks=1), 3),
        (lambda: srk.models.EIMDN(middle_blocks=1, deep_blocks=1), 3),
        (lambda: srk.models.IMDN(), 3),
    ],
)
def test_the_backward_pass_runs_no_aten_convolution_or_norm(build, channels):
    module, x = build(), torch.randn(2, channels, 8, 8)
    assert not record_convolutions_and_norms(module, x, "cpu")
    assert record_convolutions_and_norms(module, x, "reference")
