"""The output directory of a training run: its lock, its checkpoint and its weights files."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import filelock

from ..files import remove_temporary_files
from .checkpoint import load_checkpoint, save_checkpoint
from .layouts import is_paired_by_directory
from .pairs import PairPaths
from .recipe import Recipe

_CHECKPOINT_NAME = "checkpoint.pt"


class RunDirectory:
    def __init__(
        self,
        path: Path,
        recipe: Recipe,
        training_paths: Sequence[PairPaths],
        validation_paths: Sequence[PairPaths],
        weights_path: Path | None,
    ) -> None:
        self.path, self.cache_directory, self.checkpoint_path = path, path / ".decoded", path / _CHECKPOINT_NAME
        self.last_weights_path, self.best_weights_path = path / "last.safetensors", path / "best.safetensors"
        self._recipe = recipe
        self._input_hashes = {"--data": _hash_dataset(training_paths), "--valid": _hash_dataset(validation_paths)}
        # A checkpoint without a "pairs" entry took these files as targets, which `_hash_dataset` alone may not show.
        self._named_pairs: dict[str, PairPaths] = {}
        for option, dataset in (("--data", training_paths), ("--valid", validation_paths)):
            if pairs := [paths for paths in dataset if paths.lr_path and not is_paired_by_directory(paths)]:
                self._named_pairs[option] = pairs[0]
                self._input_hashes[f"{option} pairs"] = _hash_dataset(pairs)
        if weights_path:
            self._input_hashes["--weights"] = hashlib.sha256(weights_path.read_bytes()).hexdigest()

    @contextmanager
    def acquire_lock(self, resume: bool) -> Iterator[dict[str, Any] | None]:
        """Lock the directory against other runs, and yield the saved `Trainer` state, or None for a new run."""
        try:
            lock = filelock.FileLock(self.path / ".lock").acquire(blocking=False)
        except filelock.Timeout:
            raise FileExistsError(f"{self.path} is locked by a run in progress") from None
        with lock:
            has_weights = self.last_weights_path.exists() or self.best_weights_path.exists()
            checkpoint = load_checkpoint(self.checkpoint_path) if self.checkpoint_path.exists() else None
            if checkpoint is None and has_weights:
                raise FileExistsError(f"{self.path} contains weights without a checkpoint; choose another directory")
            if checkpoint and not has_weights and not checkpoint["trainer"]["global_step"]:
                checkpoint = None  # the previous run saved no progress, so it can be overwritten
            if checkpoint and not resume:
                raise FileExistsError(f"{self.path} already contains a run; pass --resume, or choose another directory")
            if checkpoint:
                self._validate_same_run(checkpoint)
                self._input_hashes = checkpoint["inputs"]
            remove_temporary_files(self.path)
            yield checkpoint["trainer"] if checkpoint else None

    def save_trainer_state(self, state: dict[str, Any]) -> None:
        save_checkpoint(self.checkpoint_path, self._recipe, self._input_hashes, state)

    def _validate_same_run(self, checkpoint: dict[str, Any]) -> None:
        for key, saved in asdict(Recipe(**checkpoint["recipe"])).items():
            if saved != (current := getattr(self._recipe, key)):
                raise ValueError(f"cannot resume: the checkpoint has {key} = {saved!r}, but the recipe has {current!r}")
        for option, (hr_path, lr_path) in self._named_pairs.items():
            if f"{option} pairs" not in checkpoint["inputs"]:
                raise ValueError(
                    f"cannot resume: {option} now pairs {hr_path} with {lr_path}, but the run started without these "
                    f"pairs; start a run in a new directory, with --weights {self.last_weights_path}"
                )
        for option, current in self._input_hashes.items():
            if checkpoint["inputs"].get(option) != current:
                raise ValueError(f"cannot resume: the run started with different files for {option}")


def load_saved_recipe(directory: Path) -> Recipe | None:
    """Return the recipe of the run in `directory`, or None if no step of a run has been saved there."""
    path = directory / _CHECKPOINT_NAME
    checkpoint = load_checkpoint(path) if path.exists() else None
    return Recipe(**checkpoint["recipe"]) if checkpoint and checkpoint["trainer"]["global_step"] else None


def _hash_dataset(pair_paths: Sequence[PairPaths]) -> str:
    """Hash only file names and sizes, which stay the same when a dataset is copied to another machine."""
    files = [(path.name, path.stat().st_size) for paths in pair_paths for path in paths if path]
    return hashlib.sha256(ascii(files).encode()).hexdigest()
