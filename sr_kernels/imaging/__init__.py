"""Image files, resizing and quality metrics."""

from .metrics import psnr, ssim
from .resize import imresize

__all__ = ["imresize", "psnr", "ssim"]
