"""What all ops share: their checks, registration and gradients."""

from typing import NamedTuple

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

import sr_kernels as srk
from sr_kernels.ops.common.layers import conv
from sr_kernels.runtime.op import Op
from sr_kernels.runtime.signature import OpSignature, flatten_options

from ..ops.cases import every_op

pytestmark = pytest.mark.usefixtures("launches")


@every_op
def test_opcheck(case):
    x, named, options = case.create_inputs(2, 5, 7)
    tensors = [tensor.requires_grad_() for tensor in (x, *named.values())]
    results = torch.library.opcheck(case.op.registered, (tensors, flatten_options(options), "cpu", False))
    assert set(results.values()) == {"SUCCESS"}


@every_op
def test_the_direct_launch_without_gradients_gives_the_same(case):
    arguments = case.create_inputs(2, 5, 7)
    expected = case.run(*arguments)
    with torch.no_grad():
        assert torch.equal(case.run(*arguments), expected)


def test_tensor_subclasses_and_the_profiler_see_the_op():
    class Tagged(torch.Tensor):
        pass

    layer, x = srk.nn.GatedFFN(2), torch.ones(1, 2, 3, 3)
    with torch.no_grad():
        assert type(layer(x.as_subclass(Tagged))) is Tagged
        with torch.profiler.profile() as trace:
            layer(x)
    assert "sr_kernels::gated_ffn" in {event.name for event in trace.events()}


def create_conv_arguments():
    return [torch.randn(shape, requires_grad=True) for shape in ((1, 3, 5, 5), (4, 3, 3, 3), (4,))]


def test_a_gradient_that_has_no_memory():
    x, weight, bias = create_conv_arguments()
    srk.ops.conv2d(x, weight, bias).sgn().sum().backward()
    assert not x.grad.any()
    assert not weight.grad.any()


def test_gradients_cannot_be_turned_on_in_inference_mode():
    with torch.inference_mode(), torch.enable_grad():
        assert not srk.nn.GatedFFN(2)(torch.ones(1, 2, 3, 3)).requires_grad


def test_a_trace_before_dispatch_holds_the_op():
    with torch.no_grad():
        graph = make_fx(srk.ops.conv2d, pre_dispatch=True)(*create_conv_arguments())
        others = create_conv_arguments()
        assert torch.equal(graph(*others), srk.ops.conv2d(*others))


def test_weights_of_symbolic_size():
    arguments, compiled = create_conv_arguments(), torch.compile(srk.ops.conv2d, dynamic=True, backend="aot_eager")
    torch.testing.assert_close(
        *(torch.autograd.grad(f(*arguments).sum(), arguments) for f in (compiled, srk.ops.conv2d))
    )


@every_op
def test_first_and_second_derivatives_are_the_references(case):
    x, named, options = case.create_inputs(2, 6, 7)
    tensors = [tensor.requires_grad_() for tensor in (x, *named.values())]
    gradients = []
    for backend in ("cpu", "reference"):
        with srk.use_backend(backend):
            y = case.op(x, named, options)
        first = torch.autograd.grad(y.square().mean(), tensors, create_graph=True)
        gradients.append([*first, *torch.autograd.grad(first[0].square().sum(), tensors, materialize_grads=True)])
    for actual, expected in zip(*gradients, strict=True):
        torch.testing.assert_close(actual, expected, rtol=0, atol=1e-4 * expected.abs().max().item() + 1e-9)


@every_op
@pytest.mark.parametrize(
    ("corrupt", "error", "message"),
    [
        (lambda t: torch.cat([t, t]), ValueError, "must have shape"),
        (lambda t: t.double(), RuntimeError, "is torch.float64 on cpu"),
        (lambda t: t.to("meta"), RuntimeError, "is torch.float32 on meta"),
    ],
)
def test_a_mismatched_tensor_is_named_before_any_kernel_runs(case, corrupt, error, message, launches):
    x, named, options = case.create_inputs(1, 3, 3)
    case.run(x, named, options)  # a call that passed its checks must not exempt the next one
    launches.clear()
    for name, tensor in named.items():
        with pytest.raises(error, match=f"{name} {message}"):
            case.run(x, named | {name: corrupt(tensor)}, options)
    assert not launches


@pytest.mark.parametrize("backend", ["cpu", "reference"])
@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: srk.ops.conv2d(torch.ones(3, 3), torch.ones(1, 1, 1, 1), torch.ones(1)), r"must be \(N, C, H, W\)"),
        (lambda: srk.ops.conv2d(torch.ones(1, 0, 3), torch.ones(1, 1, 1, 1), torch.ones(1)), "H, W >= 1"),
        (lambda: srk.ops.conv2d(torch.ones(1, 3, 3), torch.ones(1, 1, 2, 2), torch.ones(1)), "must be odd"),
        (lambda: srk.ops.shuffle_attention(torch.ones(6, 3, 3), 2, *torch.ones(6, 1)), "cannot make 2 groups"),
        (lambda: srk.ops.separable_dilated_conv(torch.ones(1, 3, 3), [], [], 1), "four weights"),
        (
            lambda: srk.ops.separable_dilated_conv(torch.ones(1, 3, 3), torch.ones(4, 1, 1, 1, 1), torch.ones(4, 1), 0),
            "dilation must be",
        ),
        (
            lambda: srk.ops.gated_ffn(
                torch.ones(1, 3, 3), *(torch.ones(s) for s in [(0, 1, 1, 1), 0, (0, 1, 3, 3), 0, (1, 0, 1, 1), 1])
            ),
            "at least one channel",
        ),
    ],
)
def test_bad_arguments_are_rejected_alike(backend, call, message):
    with srk.use_backend(backend), pytest.raises(ValueError, match=message):
        call()


def test_an_op_without_options_has_a_gradient_through_the_dispatcher():
    class NoOptions(NamedTuple):
        pass

    def infer_signature(shape, options):
        return OpSignature(shape, {"conv.weight": (1, 1, 1, 1), "conv.bias": (1,)})

    op = Op(
        "conv_without_options",
        NoOptions,
        infer_signature,
        lambda x, tensors, options: conv(x, tensors, "conv"),
        cpu_kernel=None,
        import_triton=None,
    )
    x, weight, bias = (torch.ones(shape, requires_grad=True) for shape in ((0, 1, 2, 2), (1, 1, 1, 1), (1,)))
    op.registered([x, weight, bias], [], "cpu", False).sum().backward()  # an empty batch needs no kernel
    assert torch.equal(bias.grad, torch.zeros(1))
