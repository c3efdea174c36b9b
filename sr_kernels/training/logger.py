"""Validation, console output and TensorBoard logging of a run."""

import math
import warnings
from collections.abc import Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from statistics import fmean

import numpy as np
from tensorboardX import SummaryWriter
from tqdm import tqdm

from ..imaging.resize import UInt8Image, upsample_bicubic
from ..inference import upscale
from ..models import Network
from .cache import CachedPair
from .scoring import evaluate_upscaler

_LOG_INTERVAL_STEPS = 20
_SAMPLE_COUNT, _SAMPLE_SIZE = 4, 64


def compute_bicubic_psnr(validation_pairs: Sequence[CachedPair]) -> float:
    psnrs = []
    for pair in validation_pairs:
        upsample = partial(upsample_bicubic, scale=pair.scale)
        psnrs.append(evaluate_upscaler(upsample, [pair.load_pair()], pair.scale).psnr)
        if psnrs[-1] == math.inf:
            raise ValueError(f"cannot validate on {pair.hr_path}: its PSNR under bicubic upsampling is infinite")
    return fmean(psnrs)


class TrainingLogger(closing[SummaryWriter]):
    def __init__(
        self,
        directory: Path,
        start_step: int,
        validation_pairs: Sequence[CachedPair],
        sample_pairs: Sequence[CachedPair],
    ) -> None:
        # A killed run may have logged steps after its last checkpoint, which are about to be repeated.
        self._writer = SummaryWriter(str(directory.resolve()), purge_step=start_step + 1, flush_secs=10)
        super().__init__(self._writer)
        self._validation_pairs, self._sample_pairs = validation_pairs, sample_pairs[:_SAMPLE_COUNT]
        self._losses: list[float] = []

    def log_step(self, step: int, loss: float, learning_rate: float) -> None:
        self._losses.append(loss)
        if step % _LOG_INTERVAL_STEPS == 0 or step == 1:
            self._writer.add_scalar("train/loss", fmean(self._losses[-_LOG_INTERVAL_STEPS:]), step)
            self._writer.add_scalar("train/learning_rate", learning_rate, step)

    def validate_model(self, step: int, model: Network) -> float | None:
        """Log the mean loss since the previous call and the samples. Return the validation PSNR, if there is one.

        An output that is not finite is reported, and neither scored nor drawn. It does not stop the run: a model can
        diverge on one image and recover, and a resumed run would stop at the same step again.
        """
        message, psnr = f"step {step}: loss {fmean(self._losses):.4f}", None
        self._losses.clear()
        if self._validation_pairs:
            pairs = map(CachedPair.load_pair, self._validation_pairs)
            try:
                metrics = evaluate_upscaler(lambda lr_image: upscale(lr_image, model), pairs, model.scale)
            except FloatingPointError as error:
                warnings.warn(f"step {step} has no validation PSNR: {error}", stacklevel=2)
            else:
                self._writer.add_scalar("valid/psnr", psnr := metrics.psnr, step)
                self._writer.add_scalar("valid/ssim", metrics.ssim, step)
                message += f", validation PSNR {psnr:.2f} dB"
        for index, pair in enumerate(self._sample_pairs):
            try:
                self._writer.add_image(f"samples/{index}", _render_sample(pair, model), step, dataformats="HWC")
            except FloatingPointError as error:
                warnings.warn(f"step {step} has no sample of {pair.hr_path}: {error}", stacklevel=2)
        self._writer.flush()
        tqdm.write(message)
        return psnr


def _render_sample(pair: CachedPair, model: Network) -> UInt8Image:
    """Return a center crop's bicubic upsampling, model output and ground truth, side by side."""
    top, left = (max(0, (length - _SAMPLE_SIZE) // 2) for length in (pair.lr_height, pair.lr_width))
    lr_patch, hr_patch = pair.load_pair().crop(top, left, _SAMPLE_SIZE)
    return np.hstack([upsample_bicubic(lr_patch, pair.scale), upscale(lr_patch, model), hr_patch])
