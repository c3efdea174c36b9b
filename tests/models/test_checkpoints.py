import argparse
import copy
import os
import re
import zipfile
from functools import partial

import numpy as np
import pytest
import safetensors.torch
import torch
from torch.optim.swa_utils import AveragedModel

import sr_kernels as srk
from sr_kernels.models.checkpoints import load_from_state_dict

from ..equivalence import randomize_parameters

save_legacy = partial(torch.save, _use_new_zipfile_serialization=False)


@pytest.fixture
def model():
    return randomize_parameters(srk.models.FECAN(scale=3, channels=12, blocks=2, groups=2))


def assert_same(loaded, model):
    torch.testing.assert_close(loaded.state_dict(), model.state_dict(), rtol=0, atol=0)
    x = torch.rand(1, 3, 5, 6)
    assert torch.equal(loaded(x), model(x))


@pytest.mark.parametrize("name", ["m.safetensors", "wrong.pth"])
@pytest.mark.parametrize("wrap", [lambda m: m, torch.nn.DataParallel, torch.compile, AveragedModel])
def test_round_trip(model, wrap, name, tmp_path):
    srk.save_model(wrap(model.to(memory_format=torch.channels_last)), tmp_path / name)
    assert [path.name for path in tmp_path.iterdir()] == [name]
    with safetensors.safe_open(tmp_path / name, "pt") as file:
        assert file.metadata() == {"architecture": "FECAN", "format_version": "1"}
    generator = torch.get_rng_state()
    loaded = srk.load_model(str(tmp_path / name))
    assert torch.equal(torch.get_rng_state(), generator)
    assert all(parameter.requires_grad for parameter in loaded.parameters())
    assert_same(loaded, model)


@pytest.mark.parametrize(
    "pack",
    [
        lambda state: state,
        lambda state: {"model": state, "notes": [torch.ones(2).int(), torch.ones(1) > 0, torch.Size([1]), {1}, b"a"]},
        lambda state: {"params": {key: 0 * tensor for key, tensor in state.items()}, "params_ema": state},
        lambda state: {"params": {"lr": 1}, "state_dict": {f"module.{key}": tensor for key, tensor in state.items()}},
        lambda state: {"model": {f"_orig_mod.module.{key}": tensor.half() for key, tensor in state.items()}},
    ],
)
@pytest.mark.parametrize("save", [torch.save, save_legacy])
def test_pth_files(model, pack, save, tmp_path):
    model.half().float()
    save(pack(model.state_dict()), tmp_path / "m.pth")
    assert_same(srk.load_model(tmp_path / "m.pth"), model)


def add_prefix(prefix, state):
    return {prefix + key: tensor for key, tensor in state.items()}


def create_cyclic_checkpoint(state, other):
    checkpoint = {"net": state}
    checkpoint["self"] = checkpoint
    return checkpoint


CLASSIFIER = {"head.weight": torch.ones(2, 2), "head.bias": torch.ones(2)}
# Each maps the state dict that must load, and another of the same network, to a checkpoint.
LAYOUTS = {
    "any key": lambda state, other: {"model_state_dict": state, "optimizer": {"state": {0: {"step": torch.ones(())}}}},
    "deep nesting": lambda state, other: {"run": {"networks": [CLASSIFIER, {"G": state}]}},
    "cycle": create_cyclic_checkpoint,
    "lightning": lambda state, other: {"state_dict": add_prefix("net.g.", state) | add_prefix("net.d.", CLASSIFIER)},
    "prefix without a dot": lambda state, other: add_prefix("netG_", state),
    "compiled layers": lambda state, other: {key.replace(".", "._orig_mod.", 1): t for key, t in state.items()},
    "state_dict_ema": lambda state, other: {"state_dict": other, "state_dict_ema": state},
    "camel case": lambda state, other: {"schema": other, "modelEMA": state},
    "non_ema": lambda state, other: {"non_ema": other, "ema": state},
    "ema prefix": lambda state, other: {"state_dict": add_prefix("net.", other) | add_prefix("net_ema.", state)},
    "ema submodule": lambda state, other: other | add_prefix("ema.", state),
    "online model": lambda state, other: {"ema": add_prefix("online_model.", other) | add_prefix("ema_model.", state)},
    "AveragedModel": lambda state, other: {
        "model": other,
        "b": add_prefix("module.", state) | {"n_averaged": CLASSIFIER["head.bias"]},
    },
    "container order": lambda state, other: {"teacher": other, "model": other, "params": state},
    "numpy scalars": lambda state, other: {
        "model": state,
        "psnr": np.float64(31),
        "scores": [np.float32(1), np.int64(2)],
    },
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_state_dict_is_found_in_any_layout(model, layout, tmp_path):
    state = model.state_dict()
    torch.save(LAYOUTS[layout](state, {key: -tensor for key, tensor in state.items()}), tmp_path / "m.ckpt")
    safe_globals = set(torch.serialization.get_safe_globals())
    assert_same(srk.load_model(tmp_path / "m.ckpt"), model)
    assert set(torch.serialization.get_safe_globals()) == safe_globals


def test_a_safetensors_file_with_prefixes(model, tmp_path):
    modules = torch.nn.ModuleDict({"net": randomize_parameters(copy.deepcopy(model)), "b": AveragedModel(model)})
    safetensors.torch.save_file(modules.state_dict(), tmp_path / "m")
    assert_same(srk.load_model(tmp_path / "m"), model)


def test_a_scalar_of_numpy_1(model, tmp_path):
    path = tmp_path / "m.pth"
    save_legacy({"model": model.state_dict(), "psnr": np.float64(31)}, path)
    path.write_bytes(path.read_bytes().replace(b"numpy._core", b"numpy.core"))
    assert_same(srk.load_model(path), model)


def test_globals_that_the_application_allows_stay_allowed(model, tmp_path):
    torch.save({"model": model.state_dict(), "args": argparse.Namespace(psnr=np.float64(31))}, tmp_path / "m.pth")
    with pytest.raises(ValueError, match=r"plain values: argparse\.Namespace"):
        srk.load_model(tmp_path / "m.pth")
    allowed = [argparse.Namespace, np.dtype, np.dtypes.Float64DType, np.float64().__reduce__()[0]]
    with torch.serialization.safe_globals(allowed):
        assert_same(srk.load_model(tmp_path / "m.pth"), model)
        assert torch.load(tmp_path / "m.pth", weights_only=True)["args"].psnr == 31


def test_a_file_saved_on_a_gpu(model, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.serialization, "location_tag", lambda storage: "cuda:7")
    torch.save(model.state_dict(), tmp_path / "m.pth")
    assert b"cuda:7" in (tmp_path / "m.pth").read_bytes()
    assert_same(srk.load_model(tmp_path / "m.pth"), model)


@pytest.mark.parametrize(
    ("pack", "message"),
    [
        (lambda state: {"a": state, "b": state}, "checkpoint['a']['*'] and checkpoint['b']['*']"),
        (
            lambda state: {"model": add_prefix("student.", state) | add_prefix("teacher.", state)},
            "checkpoint['model']['student.*'] and checkpoint['model']['teacher.*']",
        ),
        (lambda state: {"model": state, "ema": dict(list(state.items())[1:])}, "there is no 'head.weight'"),
        (lambda state: state | {"tail.module.proj_in.bias": state["head.bias"]}, "a second tensor"),
        (lambda state: {"params": {"conv_first.weight": torch.ones(1)}}, "first key is 'conv_first.weight'"),
        (lambda state: state | {"head.bias": state["head.bias"].to("meta")}, "on meta"),
        (lambda state: state | {"head.bias": state["head.bias"].to_sparse()}, "torch.sparse_coo"),
        (lambda state: state | {"head.bias": state["head.bias"].char()}, "but has torch.int8"),
    ],
)
def test_an_ambiguous_or_unusable_checkpoint_is_rejected(model, pack, message, tmp_path):
    torch.save(pack(model.state_dict()), tmp_path / "m.pth")
    with pytest.raises(ValueError, match=re.escape(message)):
        srk.load_model(tmp_path / "m.pth")


def test_a_profilers_buffers_are_dropped_by_load_and_save(model, tmp_path):
    profiled = copy.deepcopy(model)
    for layer in profiled.modules():
        for name in ("total_ops", "total_params"):
            layer.register_buffer(name, torch.zeros(1, dtype=torch.float64))
    torch.save(profiled.state_dict(), tmp_path / "m.pth")
    for source in (profiled, srk.load_model(tmp_path / "m.pth")):
        srk.save_model(source, tmp_path / "m.safetensors")
        assert safetensors.torch.load_file(tmp_path / "m.safetensors").keys() == model.state_dict().keys()
        assert_same(srk.load_model(tmp_path / "m.safetensors"), model)


@pytest.mark.parametrize("save", [torch.save, save_legacy])
def test_expanded_tensors_are_rejected_before_allocating(save, tmp_path):
    with torch.device("meta"):  # copying this model would fail, because it takes terabytes
        shapes = {key: tensor.shape for key, tensor in srk.models.IMDN(2, 2**20, 1).state_dict().items()}
    state = {key: torch.zeros(()).expand(shape) for key, shape in shapes.items()}
    save(state, tmp_path / "m.pth")
    for load_weights in (partial(srk.load_model, tmp_path / "m.pth"), partial(load_from_state_dict, state)):
        with pytest.raises(ValueError, match="bytes of memory, but it stores"):
            load_weights()


def test_a_highly_compressed_archive_is_rejected_before_extraction(tmp_path):
    torch.save({"zeros": torch.zeros(2**20)}, tmp_path / "m.pth")
    with zipfile.ZipFile(tmp_path / "m.pth") as source, zipfile.ZipFile(tmp_path / "z.pth", "w") as target:
        for name in source.namelist():
            target.writestr(name, source.read(name), zipfile.ZIP_DEFLATED)
    with pytest.raises(ValueError, match="bytes of memory, but it stores"):
        srk.load_model(tmp_path / "z.pth")


def test_tied_blocks_load(tmp_path):
    model = srk.models.FECAN(2, 96, 1, 6).half()
    model.blocks.extend([model.blocks[0]] * 35)
    torch.save(model.state_dict(), tmp_path / "m.pth")
    assert_same(srk.load_model(tmp_path / "m.pth"), model.float())


def test_a_legacy_pth_file_of_parameters_and_views(model, tmp_path):
    torch.nn.utils.vector_to_parameters(torch.nn.utils.parameters_to_vector(model.parameters()), model.parameters())
    save_legacy(dict(model.named_parameters()), tmp_path / "m.pth")
    assert_same(srk.load_model(tmp_path / "m.pth"), model)


@pytest.mark.parametrize("name", srk.list_models())
def test_each_architecture_is_read_from_its_keys(name, tmp_path):
    model = srk.create_model(name, 3)
    srk.save_model(model, tmp_path / "m")
    with safetensors.safe_open(tmp_path / "m", "pt") as file:
        assert file.metadata()["architecture"] == name.split("-")[0].upper()
    assert_same(srk.load_model(tmp_path / "m"), model)


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda state: state.pop("blocks.1.rcc.bias"), "1 missing, such as 'blocks.1.rcc.bias'"),
        (lambda state: state.update(extra=torch.ones(1)), "1 unexpected, such as 'extra'"),
        (lambda state: state.update({"tail.proj_in.bias": torch.ones(5)}), "1 wrongly shaped"),
        (lambda state: state.update({"head.bias": torch.ones(())}), "not FECAN's"),
        (lambda state: state.pop("head.bias"), "not FECAN's"),
        (lambda state: state.pop("head.weight"), "not those of FECAN, EIMDN or IMDN"),
        (lambda state: state.clear(), "no state dict"),
    ],
)
def test_mismatched_weights_are_rejected(model, corrupt, message, tmp_path):
    state = model.state_dict()
    corrupt(state)
    torch.save(state, tmp_path / "m.pth")
    with pytest.raises(ValueError, match=message):
        srk.load_model(tmp_path / "m.pth")


@pytest.mark.parametrize("save", [torch.save, save_legacy, safetensors.torch.save_file])
@pytest.mark.parametrize("fraction", [0, 0.01, 0.9])
def test_a_truncated_file_is_rejected(model, save, fraction, tmp_path):
    path = tmp_path / "m"
    save(model.state_dict(), path)
    os.truncate(path, int(path.stat().st_size * fraction))
    with pytest.raises(ValueError, match="truncated"):
        srk.load_model(path)


@pytest.mark.parametrize("save", [torch.save, save_legacy])
def test_a_pickle_is_never_executed(save, tmp_path):
    class CreatesDirectory:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    save({"params": CreatesDirectory()}, tmp_path / "m.pth")
    with pytest.raises(ValueError, match="more than tensors"):
        srk.load_model(tmp_path / "m.pth")
    assert not (tmp_path / "made").exists()


def test_a_newer_format_is_rejected(model, tmp_path):
    safetensors.torch.save_file(model.state_dict(), tmp_path / "m", {"format_version": "2"})
    with pytest.raises(ValueError, match="format version '2'"):
        srk.load_model(tmp_path / "m")


@pytest.mark.parametrize(
    "change",
    [
        lambda model: model.set_submodule("tail", torch.nn.Identity()),
        lambda model: setattr(model.blocks[0].rcc, "padding_mode", "reflect"),
    ],
)
def test_a_model_that_would_load_as_something_else_is_not_saved(model, change, tmp_path):
    change(model)
    with pytest.raises(ValueError, match="could not open this model again"):
        srk.save_model(model, tmp_path / "m")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("library", ["torch_ema", "LitEma"])
def test_averaged_weights_without_network_keys_give_warning(model, tmp_path, library):
    state = {f"model.{key}": tensor for key, tensor in model.state_dict().items()}
    averages = {key.replace(".", ""): tensor.detach() / 2 for key, tensor in model.named_parameters()}
    if library == "torch_ema":
        checkpoint = {"state_dict": state, "ema": {"decay": 0.999, "shadow_params": list(averages.values())}}
    else:
        checkpoint = {"state_dict": state | {f"model_ema.{key}": tensor for key, tensor in averages.items()}}
    torch.save(checkpoint, tmp_path / "a.pth")
    with pytest.warns(UserWarning, match=r"not the averaged ones such as .*(shadow_params|model_ema)"):
        assert_same(srk.load_model(tmp_path / "a.pth"), model)


@pytest.mark.filterwarnings("error")
def test_optimizer_moments_are_not_averaged_weights(model):
    moments = {index: {"exp_avg": tensor.detach()} for index, tensor in enumerate(model.parameters())}
    checkpoint = {"model": model.state_dict(), "optimizer": {"state": moments}, "ema_loss": torch.zeros(12)}
    assert_same(load_from_state_dict(checkpoint), model)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("key", ["EMAModel", "emamodel", "ema_state_dict", "mmengine"])
def test_averaged_weights_are_selected(model, key):
    raw_state = {f"module.{name}": torch.zeros_like(tensor) for name, tensor in model.state_dict().items()}
    checkpoint = {"state_dict": raw_state, key: model.state_dict()}
    if key == "mmengine":
        checkpoint = {"state_dict": model.state_dict(), "ema_state_dict": raw_state | {"steps": torch.tensor(9)}}
    assert_same(load_from_state_dict(checkpoint), model)
