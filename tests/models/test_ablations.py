import pytest
import torch
import torch.nn.functional as F

import sr_kernels as srk
from sr_kernels.models import EIMDN, FECAN, IMDN
from sr_kernels.models.fecan_ablations import AblatedHFEM
from sr_kernels.models.hfem import HFEM

from ..equivalence import assert_module_matches, randomize_parameters

SIZES = {FECAN: (2, 12, 2, 2), EIMDN: (2, 8, 1, 1)}
ABLATIONS = [
    (architecture, {name: v})
    for architecture in SIZES
    for name, values in architecture.OPTIONS.items()
    for v in values[1:]
]
ABLATIONS += [
    (FECAN, {"esa": False, "mlska": False, "rcc": False}),
    (FECAN, {"mlska": False, "rcc": False}),
    (FECAN, {"esa": False, "rcc": False}),
    (EIMDN, {"feedback": False, "attention": "contrast"}),
]


@pytest.mark.parametrize(
    ("architecture", "options"), ABLATIONS, ids=lambda value: getattr(value, "__name__", str(value))
)
def test_an_ablation_changes_the_network_and_is_remembered(architecture, options, launches, tmp_path):
    baseline, model, x = (
        randomize_parameters(architecture(*SIZES[architecture])),
        randomize_parameters(architecture(*SIZES[architecture], **options)),
        torch.rand(2, 3, 9, 7),
    )
    shapes = {key: tensor.shape for key, tensor in model.state_dict().items()}
    model.load_state_dict(
        {key: t for key, t in baseline.state_dict().items() if shapes.get(key) == t.shape}, strict=False
    )
    sum(y.sum() for y in model.outputs(x)).backward()
    assert all(parameter.grad is not None for parameter in model.parameters())
    assert not torch.allclose(model.eval()(x), baseline(x), atol=1e-3)
    assert_module_matches(model, x)

    srk.save_model(model, tmp_path / "m.safetensors")
    torch.save(model.state_dict(), tmp_path / "m.pth")
    for loaded in map(srk.load_model, tmp_path.iterdir()):
        assert loaded.options == baseline.options | options
        assert torch.equal(loaded(x), model(x))
    with pytest.raises(RuntimeError, match="option_"):
        baseline.load_state_dict(model.state_dict())


@pytest.mark.parametrize(("architecture", "options"), [(FECAN, {}), (EIMDN, {}), (IMDN, {}), *ABLATIONS])
def test_reset_parameters_after_to_empty_equals_construction(architecture, options):
    sizes = SIZES.get(architecture, (2, 8, 1))
    with torch.device("meta"):
        model = architecture(*sizes, **options)
    for tensor in model.to_empty(device="cpu").state_dict().values():
        tensor.fill_(77)
    torch.manual_seed(0)
    for module in model.modules():
        if hasattr(module, "reset_parameters"):
            module.reset_parameters()
    torch.manual_seed(0)
    torch.testing.assert_close(model.state_dict(), architecture(*sizes, **options).state_dict(), rtol=0, atol=0)


def test_the_ablated_block_with_every_part_is_the_block():
    block, x = randomize_parameters(HFEM(12, 2)), torch.randn(1, 12, 8, 9)
    ablated = AblatedHFEM(12, 2, FECAN(blocks=0).options)
    ablated.load_state_dict(block.state_dict())
    torch.testing.assert_close(ablated(x), block(x))


def test_the_papers_differences_in_parameters():
    def count_thousands(**options):
        return sum(p.numel() for p in srk.create_model("fecan-tiny", **options).parameters()) / 1000

    assert round(count_thousands(feed_forward="mlp") - count_thousands()) == 7
    assert round(count_thousands() - count_thousands(fcb="none")) == 2


@pytest.mark.parametrize("architecture", SIZES)
def test_the_bicubic_skip(architecture):
    models, x = [], torch.rand(1, 3, 5, 6)
    for skip in (True, False):
        torch.manual_seed(0)
        models.append(architecture(*SIZES[architecture], bicubic_skip=skip))
    torch.testing.assert_close(models[0](x) - models[1](x), F.interpolate(x, scale_factor=2, mode="bicubic"))


def test_shipped_weights_take_no_options():
    with pytest.raises(ValueError, match="without rcc"):
        srk.create_model("fecan-tiny", pretrained=True, rcc=False)
