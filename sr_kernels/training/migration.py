"""The format version of recipes and checkpoints, and migration from version 1, whose keys have other names."""

from collections.abc import Mapping
from typing import Any

FORMAT_VERSION = 2

# Each table maps names in format version 1 to names in version 2.
_RENAMED_RECIPE_KEYS = {
    "downscales": "downscale_factors",
    "frequency_weight": "fft_loss_weight",
    "halve_every": "lr_halving_interval",
    "initialisation": "initialization",
    "most_gradient_norm": "max_grad_norm",
    "muon_takes_3x3": "muon_include_3x3",
    "patterned_share": "synthetic_pattern_probability",
    "slow_layers": "reduced_lr_layers",
    "tinted_share": "color_blend_probability",
    "validate_every": "validation_interval",
    "zero_upsample": "zero_init_upsample",
}
_RENAMED_TRAINER_KEYS = {"average": "ema_model", "optimiser": "optimizer", "steps_done": "global_step"}
_RENAMED_OPTIMIZER_KEYS = {"optimisers": "optimizers"}


class FormatVersionError(ValueError):
    """A file has a `format_version` that this release cannot read."""


def migrate_recipe(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return a recipe's `settings` under their current names, without `format_version`.

    A recipe that has no `format_version` may use the name of either version for each key.
    """
    settings = dict(settings)
    version = _validate_version(settings.pop("format_version", 1))
    for old_key, new_key in _RENAMED_RECIPE_KEYS.items():
        if old_key in settings and new_key in settings:
            raise ValueError(f"both {new_key} and its former name {old_key} are set; remove {old_key}")
        if old_key in settings and version > 1:
            raise ValueError(f"{old_key} is named {new_key} in format_version {version}")
    return _rename_keys(settings, _RENAMED_RECIPE_KEYS)


def migrate_checkpoint(checkpoint: dict[str, Any]) -> dict[str, Any]:
    """Return the contents of a `checkpoint.pt` in the current format."""
    if _validate_version(checkpoint["format_version"]) == FORMAT_VERSION:
        return checkpoint
    trainer_state = _rename_keys(checkpoint["learner"], _RENAMED_TRAINER_KEYS)
    trainer_state["optimizer"] = _rename_keys(trainer_state["optimizer"], _RENAMED_OPTIMIZER_KEYS)
    return {
        "format_version": FORMAT_VERSION,
        "recipe": migrate_recipe(checkpoint["recipe"]),
        "inputs": checkpoint["inputs"],
        "trainer": trainer_state,
    }


def _validate_version(version: object) -> int:
    if type(version) is not int or version < 1:
        raise FormatVersionError(f"format_version must be a positive integer, but is {version!r}")
    if version > FORMAT_VERSION:
        raise FormatVersionError(
            f"format_version is {version}, but this release reads versions up to {FORMAT_VERSION}; upgrade sr_kernels"
        )
    return version


def _rename_keys(mapping: Mapping[str, Any], new_names: Mapping[str, str]) -> dict[str, Any]:
    return {new_names.get(key, key): value for key, value in mapping.items()}
