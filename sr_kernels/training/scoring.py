"""The evaluation protocol of super-resolution papers; docs/commands.md lists its steps."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from statistics import fmean

from ..imaging.metrics import psnr, ssim
from ..imaging.resize import UInt8Image
from .pairs import ImagePair


@dataclass(frozen=True)
class Metrics:
    psnr: float
    ssim: float
    image_count: int


def evaluate_upscaler(upscaler: Callable[[UInt8Image], UInt8Image], pairs: Iterable[ImagePair], scale: int) -> Metrics:
    """Return the mean PSNR and SSIM of `upscaler` over `pairs`, excluding a border of `scale` pixels."""
    psnrs, ssims = [], []
    for pair in pairs:
        try:
            output = upscaler(pair.lr_image)
            psnrs.append(psnr(output, pair.hr_image, border=scale))
            ssims.append(ssim(output, pair.hr_image, border=scale))
        except FloatingPointError as error:
            raise FloatingPointError(f"{pair.hr_path}: {error}") from None
        except ValueError as error:
            raise ValueError(f"{pair.hr_path}: {error}") from None
    return Metrics(fmean(psnrs), fmean(ssims), len(psnrs))
