"""`sr-kernels upscale`."""

import logging
from argparse import Namespace

import torch
from PIL import Image
from tqdm import tqdm

from ..distributed import init_distributed
from ..inference import run_upscale_jobs
from ..inference.outputs import OutputOptions, plan_outputs
from ..inference.precision import create_precision_policy
from .messages import print_error, print_message
from .options import choose_device, open_model


def run(arguments: Namespace) -> int:
    Image.MAX_IMAGE_PIXELS = None  # the limit is the free memory instead
    logging.getLogger("tifffile").disabled = True  # a corrupt file is reported below, in one line
    options = OutputOptions(
        format=arguments.format,
        quality=arguments.quality,
        overwrite=arguments.overwrite,
        skip_existing=arguments.skip_existing,
        keep_gps=arguments.keep_gps,
    )
    model = open_model(arguments.model, arguments.scale)
    with init_distributed(choose_device(arguments.device)) as context:
        dtype = getattr(torch, arguments.dtype) if arguments.dtype else None
        policy = create_precision_policy(model, context.device, dtype)
        plan = plan_outputs(arguments.inputs, arguments.output, model.scale, options)
        has_failures = bool(plan.errors)
        if context.is_main_process:
            for path, reason in plan.skip_reasons.items():
                print_message(f"skipping {path}: {reason}")
            for path, plan_error in plan.errors.items():
                print_error(f"{path}: {plan_error}")
        context.barrier()  # every rank must list the inputs before any rank writes an output
        jobs = dict(list(plan.jobs.items())[context.shard])
        results = run_upscale_jobs(jobs, policy, options)
        disable_progress = None if context.is_main_process else True
        progress = tqdm(results, total=len(jobs), unit="image", disable=disable_progress, leave=False)
        for source, target, size, error in progress:
            if size:
                print_message(f"{source} -> {target} ({size[0]}x{size[1]})")
            elif error is None:
                print_message(f"skipping {source}: {target} exists")
            else:
                print_error(f"{source}: {str(error) or type(error).__name__}")
                has_failures = True
        context.barrier()  # torchrun terminates all ranks as soon as one exits with an error
    return int(has_failures)
