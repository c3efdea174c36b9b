import pytest

import sr_kernels as srk
from sr_kernels.models.registry import ZOO
from sr_kernels.training.recipe import load_recipe

from .conftest import RECIPE

TEXT = 'model = "fecan-tiny"\nscale = 3\nsteps = 100\nbatch_size = 64\npatch_size = 4\nlearning_rate = 1e-3\n'


def test_every_model_has_short_recipe_and_all_zoo_recipes_load():
    recipes = {path.stem: load_recipe(path.stem) for path in (ZOO / "recipes").iterdir()}
    assert [recipes[f"{name}-x4"].model for name in srk.list_models()] == srk.list_models()
    assert recipes["eimdn-l-plus-x4-paper"] == recipes["eimdn-l-x4-paper"]


@pytest.mark.parametrize("text", [TEXT, TEXT.replace("\n", "\r\n"), TEXT.replace("\n", "\r"), "\ufeff" + TEXT])
def test_line_endings_and_byte_order_mark(text, tmp_path):
    (tmp_path / "r\u00e9cette.toml").write_bytes(text.encode())
    assert load_recipe(str(tmp_path / "r\u00e9cette.toml")) == RECIPE


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TEXT + "sead = 1", "unknown key 'sead'"),
        (TEXT.replace("steps = 100", ""), "missing steps"),
        (TEXT.replace("100", '"100"'), "steps must be of type int"),
        (TEXT.replace("100", "0"), "steps must be greater than 0"),
        (TEXT + "fft_loss_weight = nan", "fft_loss_weight must be finite"),
        (TEXT.replace("tiny", "huge"), "model must be one of"),
        (TEXT + "ema_decay = 1", "ema_decay must be less than 1"),
        (TEXT + "downscale_factors = [2.0]", "downscale_factors must all be"),
        (TEXT + 'gpu_precision = "half"', "gpu_precision must be one of"),
        (TEXT + "[architecture]\nmlksa = false", "no option 'mlksa'"),
        (TEXT + "[architecture]\ntail = false", "tail must be one of"),
        (TEXT + "[architecture]\nblocks = -1", "blocks cannot be -1"),
        (TEXT + "[architecture]\nblocks = 'two'", "is invalid for fecan-tiny"),
        (TEXT + 'reduced_lr_layers = ["atention"]', "names 'atention', but fecan-tiny has no such layer"),
        (TEXT + "seed 1", "line 7"),
    ],
)
def test_invalid_recipe_error_names_cause(text, message, tmp_path):
    (tmp_path / "r.toml").write_text(text)
    with pytest.raises(ValueError, match=message):
        load_recipe(str(tmp_path / "r.toml"))
