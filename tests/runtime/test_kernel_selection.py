"""Which kernel set runs a call, and that one which fails validation never returns its output."""

import warnings

import pytest
import torch

import sr_kernels as srk
from sr_kernels.cli import info
from sr_kernels.ops import hfem
from sr_kernels.ops.conv2d import OP, Options
from sr_kernels.ops.fecan import OP as FECAN_OP
from sr_kernels.runtime import cpu, cuda, gpu, kernel_sets, kernel_validation
from sr_kernels.runtime.op import Op

from ..equivalence import sample_parameter
from ..ops.cases import FIRST_PER_OP, TABLE
from ..ops.views import to_channels_last

pytestmark = [pytest.mark.simulated_gpu, pytest.mark.filterwarnings("error:sr_kernels is falling back")]

SHAPE = (1, 2, 3, 5)


def create_arguments(dtype=torch.float16):
    return [t.to(dtype) for t in (torch.randn(SHAPE), sample_parameter((4, 2, 3, 3)), sample_parameter((4,)))]


def run_conv2d(arguments, backend="gpu"):
    with srk.use_backend(backend):
        return srk.ops.conv2d(*arguments)


def get_languages(fake_gpu):
    """Return the language of each launch on an input of SHAPE, as opposed to a validation input."""
    return [launch.language for launch in fake_gpu.launches if launch.tensors["x"].shape == SHAPE]


def corrupt_pixel(out):
    out[-1, -1, -1, -1] += 0.1 * out.abs().max()


def write_nan(out):
    out[0, 0, 0, 0] = torch.nan


def raise_nested_error(out):
    try:
        raise ValueError("input_precision must be\none of ('ieee',)")
    except ValueError as error:
        raise RuntimeError("at 3:4:\n    total = dot(a, b)\n    ^") from error


def test_an_op_opts_in_to_cuda_with_one_argument(fake_gpu):
    op = Op(
        "conv2d_with_fake_cuda",
        Options,
        OP.infer_signature,
        OP.reference,
        cpu_kernel=OP.cpu_kernel,
        import_triton=lambda: fake_gpu.create_module(OP, "Triton"),
        cuda=fake_gpu.create_module(OP, "CUDA"),
    )
    for dtype in gpu.DTYPES:
        x, weight, bias = create_arguments(dtype)
        with srk.use_backend("gpu"):
            op(x, {"conv.weight": weight, "conv.bias": bias}, Options(4, 3))
    assert get_languages(fake_gpu) == ["Triton", "CUDA", "CUDA"]


def test_a_declared_limit_passes_to_triton_in_silence(fake_gpu):
    fake_gpu.install(OP, cuda={"limit": "too wide"}, triton={})
    run_conv2d(create_arguments())
    assert {launch.language for launch in fake_gpu.launches} == {"Triton"}


def test_beyond_all_limits_auto_warns_once_and_gpu_raises(fake_gpu):
    fake_gpu.install(OP, cuda={"limit": "too wide"}, triton={"limit": "too deep"})
    fake_gpu.use_auto_backend()
    arguments = create_arguments()
    with pytest.warns(RuntimeWarning, match="conv2d .* too wide; too deep"):
        assert torch.equal(run_conv2d(arguments, "auto"), run_conv2d(arguments, "reference"))
    run_conv2d(arguments, "auto")
    with pytest.raises(RuntimeError, match="too wide; too deep"):
        run_conv2d(arguments)
    assert not fake_gpu.launches


def test_16_bit_tensors_reach_cuda_without_triton(fake_gpu, monkeypatch):
    fake_gpu.install(OP, cuda={}, triton={})
    monkeypatch.setattr(gpu, "HAS_TRITON", False)
    run_conv2d(create_arguments())
    with torch.autocast("cpu", torch.bfloat16):
        assert run_conv2d(create_arguments(torch.float32)).dtype == torch.bfloat16
    assert get_languages(fake_gpu) == ["CUDA", "CUDA"]
    with pytest.raises(RuntimeError, match="Triton is not installed"):
        run_conv2d(create_arguments(torch.float32))


def test_gradients_use_the_reference_without_triton(fake_gpu, monkeypatch):
    fake_gpu.install(OP, cuda={})
    fake_gpu.use_auto_backend()
    monkeypatch.setattr(gpu, "HAS_TRITON", False)
    arguments = [tensor.requires_grad_() for tensor in create_arguments()]
    expected = torch.autograd.grad(run_conv2d(arguments, "reference").sum(), arguments)
    with pytest.warns(RuntimeWarning, match="backward kernels need Triton"):
        torch.testing.assert_close(torch.autograd.grad(run_conv2d(arguments, "auto").sum(), arguments), expected)


def test_compile_keeps_the_cuda_kernels_without_triton(fake_gpu, monkeypatch):
    fake_gpu.install(OP, cuda={})
    monkeypatch.setattr(gpu, "HAS_TRITON", False)
    torch.compiler.reset()
    with srk.use_backend("gpu"):
        torch.compile(srk.ops.conv2d, fullgraph=True, backend="aot_eager")(*create_arguments())
    assert get_languages(fake_gpu) == ["CUDA"]


@pytest.mark.parametrize(
    ("capability", "hip", "is_available"), [((7, 5), None, False), ((8, 0), None, True), ((7, 5), "6.4", True)]
)
def test_triton_needs_sm_80_on_nvidia(capability, hip, is_available, monkeypatch):
    monkeypatch.setattr(gpu, "INTERPRETED", False)
    monkeypatch.setattr(gpu, "_get_compute_capability", lambda device: capability)
    monkeypatch.setattr(torch.version, "hip", hip)
    reason = gpu.get_triton_unavailable_reason(torch.device("cuda", 0))
    assert reason is None if is_available else "cuda:0 is sm_75" in reason


@pytest.mark.parametrize(
    "view", [torch.clone, to_channels_last, lambda x: to_channels_last(x.repeat(1, 4, 1, 1))[:, :2]]
)
@pytest.mark.parametrize("width", [5, 8])
def test_cuda_gets_images_uncopied_and_is_validated_in_their_layout(view, width, fake_gpu):
    fake_gpu.install(OP, cuda={})
    _, weight, bias = create_arguments()
    x = view(torch.randn(1, 2, 3, width).half())
    assert run_conv2d([x, to_channels_last(weight), bias]).is_contiguous()
    validation_x, actual_x = (launch.tensors["x"] for launch in fake_gpu.launches)
    assert (actual_x.data_ptr(), actual_x.stride()) == (x.data_ptr(), x.stride())
    assert cuda.get_variant(validation_x) == cuda.get_variant(x)


def test_validation_runs_once_per_variant_and_keeps_the_rng_state(fake_gpu):
    fake_gpu.install(OP, cuda={})
    x, *parameters = create_arguments()
    rng_state = torch.get_rng_state()
    for image in (x, x, to_channels_last(x)):
        run_conv2d([image, *parameters])
    assert [launch.tensors["x"].shape == SHAPE for launch in fake_gpu.launches] == [False, True, True, False, True]
    assert torch.equal(torch.get_rng_state(), rng_state)


@pytest.mark.parametrize("triton", [None, {}], ids=["reference", "Triton"])
@pytest.mark.parametrize(
    ("postprocess", "cause"),
    [
        (corrupt_pixel, "max relative error .* exceeds tolerance 1.0e-02"),
        (write_nan, "max relative error nan"),
        (raise_nested_error, "ValueError: input_precision must be one of"),
    ],
)
def test_after_a_failed_validation_auto_falls_back_and_gpu_raises(postprocess, cause, triton, fake_gpu):
    fake_gpu.install(OP, cuda={"postprocess": postprocess}, triton=triton)
    fake_gpu.use_auto_backend()
    arguments = create_arguments()
    with pytest.warns(RuntimeWarning, match=f"conv2d: CUDA kernel failed validation .*float16: {cause}") as caught:
        actual = run_conv2d(arguments, "auto")
    torch.testing.assert_close(actual, run_conv2d(arguments, "reference"), rtol=0, atol=4e-3)
    assert (len(caught), get_languages(fake_gpu)) == (1, [] if triton is None else ["Triton"])
    with pytest.raises(RuntimeError, match=cause):
        run_conv2d(arguments)


def run_backward_on_cpu(program, inputs, parameters, gradients):
    float_gradients = [gradient.float() for gradient in gradients]
    cpu.run_backward(program, [tensor.float() for tensor in inputs], parameters.float(), float_gradients)
    for gradient, values in zip(gradients, float_gradients, strict=True):
        gradient.copy_(values)


def test_a_wrong_backward_pass_never_returns_its_result(fake_gpu, kernels, monkeypatch):
    def run_with_wrong_bias_gradient(program, inputs, parameters, gradients):
        run_backward_on_cpu(program, inputs, parameters, gradients)
        gradients[-1][-1] *= 1.01

    def compute_gradients(backend):
        return torch.autograd.grad(run_conv2d(arguments, backend).square().sum(), arguments)

    fake_gpu.install(OP, triton={})
    fake_gpu.use_auto_backend()
    monkeypatch.setattr(gpu, "allows_tf32", lambda x: False)
    arguments = [tensor.requires_grad_() for tensor in create_arguments(torch.float32)]
    expected = compute_gradients("reference")
    monkeypatch.setattr(kernel_sets, "run_triton_backward", run_backward_on_cpu)
    torch.testing.assert_close(compute_gradients("gpu"), expected)

    kernel_validation.validation_cache.clear()
    monkeypatch.setattr(kernel_sets, "run_triton_backward", run_with_wrong_bias_gradient)
    with pytest.warns(RuntimeWarning, match="conv2d: Triton backward kernel failed validation"):
        torch.testing.assert_close(compute_gradients("auto"), expected)
    with pytest.raises(RuntimeError, match="backward kernel failed validation"):
        compute_gradients("gpu")


@pytest.mark.parametrize("case", FIRST_PER_OP, ids=str)
@pytest.mark.parametrize("is_wrong", [False, True])
def test_validation_detects_a_halved_input_gradient_in_bfloat16(case, is_wrong, fake_gpu, kernels, monkeypatch):
    def run_backward(program, inputs, parameters, gradients):
        run_backward_on_cpu(program, inputs, parameters, gradients)
        if is_wrong:  # drop half of what does not pass through a skip connection
            gradients[0].lerp_(inputs[-1] if case.op.name == "imdb" else torch.zeros_like(gradients[0]), 0.5)

    monkeypatch.setattr(kernel_sets, "run_triton_backward", run_backward)
    x, named, options = case.create_inputs(1, 3, 3)
    tensors = [x.bfloat16(), *(t if name == "statistics" else t.bfloat16() for name, t in named.items())]
    call = case.op.check_call(case.op.infer_signature(x.shape, options), tensors, options, "gpu", False)
    with warnings.catch_warnings(record=True, action="always") as caught:
        assert case.op.backward._validate_triton_kernels(call, tensors, [True] * len(tensors)) != is_wrong
    assert any("exceeds tolerance" in str(warning.message) for warning in caught) == is_wrong


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
def test_info_reports_the_validation_of_the_networks_and_layers(dtype, fake_gpu):
    fake_gpu.use_auto_backend()
    for op in TABLE:
        fake_gpu.install(op, triton={"postprocess": corrupt_pixel} if op is hfem.STATISTICS else {})
    fake_gpu.install(FECAN_OP, cuda={})
    *cuda_notes, passed, failure = info._describe_gpu_backend(torch.device("cpu"), dtype).split("; ")
    assert cuda_notes == ["gpu: CUDA kernels passed validation for fecan"] * (dtype == torch.float16)
    assert set(passed.partition(" for ")[2].split(", ")) == {
        *("conv2d", "hfem_block", "hfem_transform", "lskat", "reconstruct", "imdb", "concat_conv1x1"),
        *("refine_and_upsample", "separable_dilated_conv", "shuffle_attention", "gated_ffn", "ghost_conv"),
        "coordinate_attention",
    }
    assert failure.startswith("hfem_statistics: Triton kernel failed validation")


def test_info_says_why_the_reference_runs(fake_gpu, monkeypatch):
    monkeypatch.setattr(gpu, "get_triton_unavailable_reason", lambda device: "cuda:0 is sm_75")
    description = info._describe_gpu_backend(torch.device("cpu"), torch.float32)
    assert description.startswith("reference (eager PyTorch), because cuda:0 is sm_75")
