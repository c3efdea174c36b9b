"""When FECAN runs as one op, and what that op receives. Its kernels are fakes here."""

import pytest
import torch

import sr_kernels as srk
from sr_kernels.models import fecan, strips
from sr_kernels.ops.fecan import OP

from ..equivalence import assert_module_matches, randomize_parameters
from ..ops.cases import TABLE

pytestmark = pytest.mark.simulated_gpu

PER_OP_PATH = ["conv2d", "hfem_block", "hfem_block", "hfem_block", "lskat", "reconstruct"]


@pytest.fixture(autouse=True)
def _install_kernels(fake_gpu):
    for op in (OP, *TABLE):
        fake_gpu.install(op, cuda={}, triton=None if op is OP else {})
    with torch.no_grad(), srk.use_backend("gpu"):
        yield


def create_model(**options):
    return randomize_parameters(srk.models.FECAN(**{"scale": 2, "channels": 6, "blocks": 3, "groups": 1} | options))


def create_image(dtype=torch.float16):
    return torch.rand(1, 3, 5, 7, dtype=dtype)


def record_ops(fake_gpu, model, x):
    """Return the names of the ops that a forward pass launches, apart from validation."""
    fake_gpu.launches.clear()
    model(x)
    return [launch.op_name for launch in fake_gpu.launches if launch.tensors["x"].shape[2:] == x.shape[2:]]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
def test_the_op_gets_the_state_dict_and_matches_the_layers(dtype, layout, fake_gpu):
    model = create_model().to(dtype, memory_format=layout)
    assert_module_matches(model, create_image(dtype), "gpu")
    validation, launch = fake_gpu.launches
    assert (validation.options.block_count, launch.options.block_count) == (2, 3)
    assert list(launch.tensors) == ["x", *model.state_dict()]


def test_under_autocast_the_image_keeps_its_dtype(fake_gpu):
    model, x = create_model(), create_image(torch.float32)
    for dtype in (torch.float16, torch.bfloat16):
        with torch.autocast("cpu", dtype):
            assert model(x).dtype == torch.float32
        launch = fake_gpu.launches[-1]
        assert (launch.op_name, launch.options.feature_dtype) == ("fecan", dtype)
        assert launch.tensors["x"] is x


def test_the_op_follows_every_change_of_a_weight():
    model, x = create_model().half(), create_image()
    model(x)
    model.blocks[0].rcc.weight.data.mul_(-1)
    model.blocks[1].fcb.bias.data = torch.randn(6).half()
    model.tail.proj_in.weight = torch.nn.Parameter(torch.randn(6, 6, 1, 1).half() / 3)
    assert_module_matches(model, x, "gpu")
    model.blocks[2].fcb.bias.data = torch.randn(5).half()
    with pytest.raises(ValueError, match=r"fcb\.bias must have shape"):
        model(x)


def test_a_hook_on_a_block_falls_back_to_the_blocks_ops(fake_gpu):
    model, x = create_model().half(), create_image()
    with model.register_forward_hook(lambda *_: None):
        assert record_ops(fake_gpu, model, x) == ["fecan"]
    with model.blocks[1].register_forward_hook(lambda *_: None):
        assert record_ops(fake_gpu, model, x) == PER_OP_PATH
    assert record_ops(fake_gpu, model, x) == ["fecan"]


def test_the_op_runs_only_if_no_gradient_is_needed(fake_gpu):
    model, x = create_model().half().requires_grad_(False), create_image()
    with torch.enable_grad():
        assert record_ops(fake_gpu, model, x) == ["fecan"]
        assert record_ops(fake_gpu, model, x.clone().requires_grad_()) == PER_OP_PATH
        model.tail.proj_out.bias.requires_grad_()
        assert record_ops(fake_gpu, model, x) == PER_OP_PATH


def test_float32_ablations_and_limits_take_the_other_ops(fake_gpu):
    assert record_ops(fake_gpu, create_model(), create_image(torch.float32)) == PER_OP_PATH
    assert "fecan" not in record_ops(fake_gpu, create_model(bicubic_skip=False).half(), create_image())
    fake_gpu.install(OP, cuda={"limit": "too wide"})
    assert record_ops(fake_gpu, create_model().half(), create_image()) == PER_OP_PATH


def test_a_failed_validation_falls_back_to_the_other_ops(fake_gpu):
    fake_gpu.install(OP, cuda={"postprocess": torch.Tensor.neg_})
    fake_gpu.use_auto_backend()
    with srk.use_backend("auto"), pytest.warns(RuntimeWarning, match="fecan: CUDA kernel failed validation"):
        assert record_ops(fake_gpu, create_model().half(), create_image()) == PER_OP_PATH


def test_compile_takes_the_other_ops(fake_gpu):
    torch.compiler.reset()
    compiled = torch.compile(create_model(blocks=1).half(), fullgraph=True, backend="aot_eager")
    assert record_ops(fake_gpu, compiled, create_image()) == ["conv2d", "hfem_block", "lskat", "reconstruct"]


@pytest.mark.parametrize(
    "name",
    [
        "blocks.0.mlska.branches.2.lska.dilated_v.weight",
        "blocks.1.esa.attention.spatial_weight",
        "blocks.1.mlska.branches.0.gate.weight",
    ],
)
def test_validation_detects_an_ignored_weight_deep_in_the_network(name, fake_gpu):
    module = fake_gpu.create_module(OP, "CUDA")
    OP.kernel_sets[0]._module.build_plan = lambda builder, tensors, *others: module.build_plan(
        builder, tensors | {name: 0 * tensors[name]}, *others
    )
    with pytest.raises(RuntimeError, match="exceeds tolerance"):
        srk.create_model("fecan-tiny", 2).half()(create_image())


def test_an_image_runs_whole_if_the_ops_memory_fits_the_budget(fake_gpu, monkeypatch):
    model, x = create_model(blocks=1).half(), torch.rand(1, 3, 400, 8).half()
    fused_bytes = 400 * 8 * (4 * 16 + 3 * 2**2) * 2
    for budget_bytes, is_whole in ((fused_bytes, True), (fused_bytes - 1, False)):
        monkeypatch.setattr(fecan, "get_strip_pixel_count", lambda _, size, budget=budget_bytes: budget // size)
        assert (model.iter_output_strips(x) is None) == is_whole
        assert (model.estimate_peak_bytes(8, 400) == fused_bytes) == is_whole


@pytest.mark.parametrize(("total_bytes", "pixel_count"), [(2**28, 2**18), (2**33, 2**21)])
def test_a_strip_takes_an_eighth_of_a_gpus_memory(total_bytes, pixel_count, monkeypatch):
    monkeypatch.setattr(
        torch.cuda, "get_device_properties", lambda _: type("Properties", (), {"total_memory": total_bytes})
    )
    assert strips.get_strip_pixel_count(torch.device("cuda"), 512) == pixel_count
    assert strips.get_strip_pixel_count(torch.device("cpu"), 512) == 2**18
