import pytest
import torch

from sr_kernels.training.checkpoint import load_checkpoint
from sr_kernels.training.recipe import load_recipe

from ..conftest import ROOT

VERSION_1_DIRECTORY = ROOT / "tests/cli/released/90bd748"
VERSION_1_TEXT = (VERSION_1_DIRECTORY / "r.toml").read_text()
REQUIRED_KEYS = 'model = "fecan-tiny"\nscale = 2\nsteps = 4\nbatch_size = 4\npatch_size = 8\nlearning_rate = 1e-3\n'
# The old name, the new name, and the value in VERSION_1_TEXT, which is never the default.
RENAMED_KEYS = [
    ("downscales", "downscale_factors", [0.7]),
    ("frequency_weight", "fft_loss_weight", 0.2),
    ("halve_every", "lr_halving_interval", 3),
    ("initialisation", "initialization", "he"),
    ("most_gradient_norm", "max_grad_norm", 0.5),
    ("muon_takes_3x3", "muon_include_3x3", True),
    ("patterned_share", "synthetic_pattern_probability", 0.3),
    ("slow_layers", "reduced_lr_layers", ["lska"]),
    ("tinted_share", "color_blend_probability", 0.4),
    ("validate_every", "validation_interval", 2),
    ("zero_upsample", "zero_init_upsample", True),
]


@pytest.fixture
def parse_recipe(tmp_path):
    def write_and_load(text):
        (tmp_path / "r.toml").write_text(text)
        return load_recipe(str(tmp_path / "r.toml"))

    return write_and_load


@pytest.mark.parametrize(("old_key", "new_key", "value"), RENAMED_KEYS)
def test_version_1_key_is_migrated_in_recipe_and_checkpoint(parse_recipe, old_key, new_key, value):
    assert getattr(parse_recipe(VERSION_1_TEXT), new_key) == value
    assert getattr(parse_recipe(VERSION_1_TEXT.replace(old_key, new_key)), new_key) == value
    assert load_checkpoint(VERSION_1_DIRECTORY / "checkpoint.pt")["recipe"][new_key] == value


@pytest.mark.parametrize(("old_key", "new_key"), [keys[:2] for keys in RENAMED_KEYS])
def test_old_and_new_key_together_are_rejected(parse_recipe, old_key, new_key):
    with pytest.raises(ValueError, match=rf"r\.toml: both {new_key} and its former name {old_key} are set"):
        parse_recipe(f"{new_key} = 0\n{VERSION_1_TEXT}")


def test_explicit_format_versions(parse_recipe):
    expected = parse_recipe(REQUIRED_KEYS + "max_grad_norm = 0.5")
    assert parse_recipe(REQUIRED_KEYS + "format_version = 1\nmost_gradient_norm = 0.5") == expected
    assert parse_recipe(REQUIRED_KEYS + "format_version = 2\nmax_grad_norm = 0.5") == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("format_version = 2\nmost_gradient_norm = 1", "most_gradient_norm is named max_grad_norm in format_version 2"),
        ("format_version = 3\nfuture_key = 1", "format_version is 3, .* up to 2; upgrade sr_kernels"),
        ("format_version = 0", "format_version must be a positive integer"),
        ("format_version = '2'", "format_version must be a positive integer"),
    ],
)
def test_recipe_format_version_errors(parse_recipe, text, message):
    with pytest.raises(ValueError, match=message):
        parse_recipe(REQUIRED_KEYS + text)


@pytest.mark.parametrize(
    ("checkpoint", "message"),
    [
        ({"format_version": 3}, r"checkpoint\.pt: format_version is 3, .* up to 2; upgrade sr_kernels"),
        ({"format_version": 1}, "is corrupt, or is not an sr_kernels checkpoint"),
        ({"model": torch.ones(1)}, "is corrupt, or is not an sr_kernels checkpoint"),
    ],
)
def test_unreadable_checkpoint_is_rejected(checkpoint, message, tmp_path):
    torch.save(checkpoint, tmp_path / "checkpoint.pt")
    with pytest.raises(ValueError, match=message):
        load_checkpoint(tmp_path / "checkpoint.pt")
