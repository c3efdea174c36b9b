"""The training loop."""

import shutil
import time
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

from torch import Tensor
from torch.utils.data import DataLoader
from tqdm import tqdm

from ..distributed import DistributedContext
from ..models import save_model
from .cache import CachedPair, cache_decoded_pairs
from .data import PatchDataset
from .initialization import create_initial_model
from .layouts import find_pairs
from .logger import TrainingLogger, compute_bicubic_psnr
from .pairs import PairPaths
from .recipe import Recipe
from .run_directory import RunDirectory
from .trainer import Trainer

SAVE_INTERVAL_SECONDS = 60


def train_model(
    recipe: Recipe,
    data_directories: Sequence[Path],
    output_directory: Path,
    context: DistributedContext,
    validation_directory: Path | None = None,
    weights_path: Path | None = None,
    resume: bool = False,
) -> None:
    """Train, and write `last.safetensors` to `output_directory`, and `best.safetensors` if there is validation data."""
    if recipe.batch_size % context.world_size:
        raise ValueError(f"batch_size={recipe.batch_size} must be a multiple of the {context.world_size} processes")
    training_paths = find_pairs(data_directories, recipe.scale, "train")
    validation_paths = find_pairs(validation_directory, recipe.scale, "valid") if validation_directory else []
    if context.is_main_process:
        _warn_on_overlap(training_paths, validation_paths)
    run = RunDirectory(output_directory, recipe, training_paths, validation_paths, weights_path)
    with ExitStack() as stack:
        saved_state = stack.enter_context(run.acquire_lock(resume)) if context.is_main_process else None
        saved_state = context.broadcast_object(saved_state)
        trainer = Trainer(create_initial_model(recipe, None if saved_state else weights_path), recipe, context)
        if saved_state:
            trainer.load_state_dict(saved_state)
        if trainer.global_step < recipe.steps:
            validation_pairs = _prepare_validation(validation_paths, run, recipe) if context.is_main_process else []
            images = _cache_training_images(training_paths, run, recipe, context)
            dataset = PatchDataset(images, recipe, context.shard)
            batches = _iter_batches(dataset, range(trainer.global_step, recipe.steps), context)
            if context.is_main_process:
                paired_count = sum(paths.lr_path is not None for paths in training_paths)
                tqdm.write(f"training on {len(images)} images, {paired_count} of them with a low-resolution file")
                sample_pairs = validation_pairs or [variants[0] for variants in images]
                _run_main_process_loop(trainer, batches, recipe, run, validation_pairs, sample_pairs)
            else:
                for batch in batches:
                    trainer.step(*batch)
        context.barrier()
        shutil.rmtree(run.cache_directory, ignore_errors=True)


def _warn_on_overlap(training_paths: Sequence[PairPaths], validation_paths: Sequence[PairPaths]) -> None:
    training, validation = ({p.hr_path.resolve() for p in split} for split in (training_paths, validation_paths))
    if overlap := training & validation:
        warnings.warn(f"{len(overlap)} validation images are training images too, such as {min(overlap)}", stacklevel=3)


def _prepare_validation(pair_paths: Sequence[PairPaths], run: RunDirectory, recipe: Recipe) -> list[CachedPair]:
    pairs = [variants[0] for variants in cache_decoded_pairs(pair_paths, run.cache_directory, recipe.scale)]
    if pairs:  # this also fails the run before its first step if an image cannot be scored
        tqdm.write(f"bicubic: validation PSNR {compute_bicubic_psnr(pairs):.2f} dB")
    return pairs


def _cache_training_images(
    pair_paths: Sequence[PairPaths], run: RunDirectory, recipe: Recipe, context: DistributedContext
) -> list[list[CachedPair]]:
    """Each rank decodes its shard, and after a barrier any other image that is missing from its cache directory."""
    settings = run.cache_directory, recipe.scale, recipe.downscale_factors
    shard = cache_decoded_pairs(pair_paths[context.shard], *settings, quiet=not context.is_main_process)
    context.barrier()
    return shard if context.world_size == 1 else cache_decoded_pairs(pair_paths, *settings, quiet=True)


def _iter_batches(dataset: PatchDataset, steps: range, context: DistributedContext) -> Iterator[tuple[Tensor, Tensor]]:
    """A GPU step is short enough to need loader workers. On a CPU they would compete with the model for cores."""
    is_cuda = context.device.type == "cuda"
    for lr_batch, hr_batch in DataLoader(dataset, None, sampler=steps, num_workers=3 * is_cuda, pin_memory=is_cuda):
        yield lr_batch.to(context.device, non_blocking=True), hr_batch.to(context.device, non_blocking=True)


def _run_main_process_loop(
    trainer: Trainer,
    batches: Iterator[tuple[Tensor, Tensor]],
    recipe: Recipe,
    run: RunDirectory,
    validation_pairs: Sequence[CachedPair],
    sample_pairs: Sequence[CachedPair],
) -> None:
    # A checkpoint is written before the first weights file, and again after each later one. A run that is killed
    # between the two repeats the same steps on resume, and writes the same weights.
    run.save_trainer_state(trainer.state_dict())
    saved_step, saved_time = trainer.global_step, time.monotonic()
    logger = TrainingLogger(run.path, saved_step, validation_pairs, sample_pairs)
    with logger, tqdm(batches, "training", recipe.steps, initial=saved_step, unit="step", disable=None) as progress:
        for lr_batch, hr_batch in progress:
            try:
                loss, step = trainer.step(lr_batch, hr_batch), trainer.global_step
                should_validate = step % recipe.validation_interval == 0 or step == recipe.steps
                if should_save := should_validate or time.monotonic() - saved_time > SAVE_INTERVAL_SECONDS:
                    trainer.check_finite(lr_batch)
            except FloatingPointError as error:
                status = f"{run.path} keeps the state after step {saved_step}"
                hint = f" in a new directory, with --weights {run.last_weights_path}" if saved_step else ""
                raise FloatingPointError(f"{error}; {status}. Try a lower learning rate{hint}") from None
            logger.log_step(step, loss, trainer.optimizer.learning_rate)
            progress.set_postfix(loss=f"{loss:.4f}", refresh=False)
            psnr = logger.validate_model(step, trainer.get_eval_model()) if should_validate else None
            if psnr is not None and psnr > trainer.best_psnr:
                trainer.best_psnr = psnr
                save_model(trainer.get_eval_model(), run.best_weights_path)
            if should_save:
                save_model(trainer.get_eval_model(), run.last_weights_path)
                run.save_trainer_state(trainer.state_dict())
                saved_step, saved_time = step, time.monotonic()
