"""IMDN and EIMDN."""

import json
import sys

import pytest
import torch
import torch.nn.functional as F
from skimage import data as photos
from torch.profiler import profile

import sr_kernels as srk
from benchmarks.memory import measure_peak_bytes
from sr_kernels.cli import main

from ..equivalence import assert_module_matches, assert_within_1e_4, randomize_parameters

PUBLISHED = {2: [38.00, 33.63], 4: [32.21, 28.58]}  # Set5 and Set14


@pytest.mark.parametrize("scale", PUBLISHED)
def test_the_authors_weights_give_the_published_scores(scale, data, launches, capsys):
    directories = [str(data / "test" / name / "HR") for name in ("Set5", "Set14")]
    model = str(data / "checkpoints" / f"IMDN_x{scale}.pth")
    with srk.use_backend("cpu"):
        assert main(["eval", *directories, "--model", model, "--device", "cpu", "--json"]) == 0
    assert [row["psnr"] for row in json.loads(capsys.readouterr().out)] == pytest.approx(PUBLISHED[scale], abs=0.02)
    assert launches.count("imdb") == 6 * 19


@pytest.mark.parametrize("scale", PUBLISHED)
def test_kernels_are_within_1e_4_of_float64_on_a_photo(scale, data, instruction_set):
    model = srk.load_model(data / "checkpoints" / f"IMDN_x{scale}.pth")
    assert_within_1e_4(model, photos.astronaut()[100:190, 150:281])


def test_state_dict_keys():
    def get_layer_names(model):
        return {key.rpartition(".")[0] for key in model.state_dict()}

    outer_layers, stages = {"head", "fuse", "refine", "upsample"}, [f"stages.{i}" for i in range(4)]
    block = [*stages, "attention.reduce", "attention.expand", "proj_out"]
    assert get_layer_names(srk.models.IMDN(blocks=1)) == outer_layers | {f"blocks.0.{name}" for name in block}
    rest = ["attention.reduce", "attention.expand_h", "attention.expand_w", "proj_out"]
    ghosts = [f"{stage}.{name}" for stage in stages for name in ("primary", "cheap")]
    blocks = {f"middle.0.{name}" for name in ghosts + rest} | {f"deep.0.{name}" for name in stages + rest}
    assert (
        get_layer_names(srk.models.EIMDN(middle_blocks=1, deep_blocks=1))
        == outer_layers | {"shrink", "feedback"} | blocks
    )


@pytest.mark.parametrize("backend", ["cpu", "reference"])
def test_both_passes_follow_the_equations(backend, launches):
    m, x = randomize_parameters(srk.models.EIMDN(3, 16, 1, 1)), torch.rand(2, 3, 9, 11)

    def run_blocks(z):
        middle = m.middle[0](z)
        return m.fuse(torch.cat([middle, m.deep[0](middle)], 1))

    with srk.use_backend("reference"):
        s = m.shrink(m.head(x))
        f1 = run_blocks(s)
        f2 = run_blocks(m.feedback(torch.cat([f1, s], 1)))
        expected = [F.pixel_shuffle(m.upsample(m.refine(f + s)), 3) for f in (f1, f2)]
    with srk.use_backend(backend):
        outputs = [*m.outputs(x), m(x)]
    for actual_output, expected_output in zip(outputs, [*expected, expected[1]], strict=True):
        torch.testing.assert_close(actual_output, expected_output)
        gradients = [
            torch.autograd.grad(y.square().sum(), m.parameters(), retain_graph=True, materialize_grads=True)
            for y in (actual_output, expected_output)
        ]
        torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("shape", [(1, 3, 1, 1), (3, 2, 7), (3, 3, 47, 70), (1, 3, 3, 1000), (1, 3, 900, 2)])
@pytest.mark.parametrize("name", ["eimdn-s", "imdn"])
def test_any_size(name, shape, launches):
    assert_module_matches(randomize_parameters(srk.create_model(name, 3)), torch.rand(shape))


@pytest.mark.parametrize("blocks", [1, 3, 4, 7])
def test_imdn_with_any_number_of_blocks(blocks, launches):
    assert_module_matches(randomize_parameters(srk.models.IMDN(2, 8, blocks)), torch.rand(2, 3, 6, 7))


@pytest.mark.parametrize(("middle", "deep"), [(0, 1), (1, 0), (0, 0)])
def test_eimdn_without_one_kind_of_block(middle, deep, launches, tmp_path):
    srk.save_model(randomize_parameters(srk.models.EIMDN(2, 8, middle, deep)), tmp_path / "m")
    assert_module_matches(srk.load_model(tmp_path / "m"), torch.rand(1, 3, 6, 7))


@pytest.mark.parametrize(("name", "blocks"), [("imdn", 6), ("eimdn-s", 12)])
def test_the_whole_forward_pass_runs_on_kernels(name, blocks, launches):
    model, x = srk.create_model(name), torch.rand(1, 3, 8, 8)
    with profile() as trace:
        model(x)
    assert launches.count("imdb") == blocks
    assert not [event.name for event in trace.events() if event.name.startswith("aten::conv")]


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("name", ["eimdn-s", "imdn"])
def test_peak_memory_is_at_most_half_of_eagers(name, kernels):
    assert measure_peak_bytes(name, 320, 180, "cpu") <= measure_peak_bytes(name, 320, 180, "reference") / 2


@pytest.mark.parametrize(
    ("create_model", "message"),
    [
        (lambda: srk.models.IMDN(channels=30), "a quarter"),
        (lambda: srk.models.IMDN(blocks=0), "at least one block"),
        (lambda: srk.models.EIMDN(channels=12), "two halves"),
        (lambda: srk.models.EIMDN(scale=5), "scale must be"),
    ],
)
def test_invalid_networks_are_rejected(create_model, message):
    with pytest.raises(ValueError, match=message):
        create_model()
