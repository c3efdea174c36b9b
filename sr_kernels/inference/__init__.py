"""Upscaling images and files."""

from .batch import UpscaleResult, run_upscale_jobs, upscale_files
from .images import upscale

__all__ = ["UpscaleResult", "run_upscale_jobs", "upscale", "upscale_files"]
