import pytest
import torch

import sr_kernels as srk

from ..equivalence import randomize_parameters

spandrel = pytest.importorskip("spandrel")


@pytest.fixture(autouse=True)
def _register_architectures():
    srk.register_spandrel()


@pytest.mark.parametrize(
    ("name", "options"),
    [("fecan-tiny", {}), ("fecan-tiny", {"bicubic_skip": False}), ("eimdn-s", {"feedback": False}), ("imdn", {})],
)
@pytest.mark.parametrize("file", ["m.safetensors", "m.pth"])
def test_model_loader_opens_saved_models_on_kernels(name, options, file, tmp_path, launches):
    model, x = randomize_parameters(srk.create_model(name, 3, **options), gain=0.4), torch.rand(1, 3, 9, 7)
    srk.save_model(model, tmp_path / "m.safetensors")
    torch.save({"params": model.state_dict()}, tmp_path / "m.pth")
    descriptor = spandrel.ModelLoader().load_from_file(tmp_path / file)
    assert (descriptor.architecture.name, descriptor.scale) == (type(model).__name__, 3)
    result = descriptor(x)
    assert {"hfem_block", "imdb"} & set(launches)
    assert torch.equal(result, model(x).clamp(0, 1))


def test_other_architectures_still_load():
    other = spandrel.architectures.Compact.Compact(num_feat=8, num_conv=2)
    assert spandrel.ModelLoader().load_from_state_dict(other.state_dict()).architecture.id == "Compact"
