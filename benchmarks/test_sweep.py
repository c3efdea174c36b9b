"""Shape and layout sweep: every op and model on untuned inputs, against its fastest baseline and its roofline."""

import pytest
import torch

import sr_kernels as srk
from sr_kernels.benchmarking import LIBRARY_NAME, QUICK_SAMPLE_SECONDS, count_work, measure_median_time
from sr_kernels.runtime import cpu_extension

from .layers import OPS, UPSAMPLING_CASES, build_case

DEFAULT_SETTINGS = {"batch_size": 1, "width": 97, "height": 131}
SIZES = [(17, 23), (97, 131), (500, 333), (2000, 40), (1920, 1080)]
VARIANTS = {f"{width}x{height}": {"width": width, "height": height} for width, height in SIZES}
VARIANTS |= {"batch": {"batch_size": 32, "width": 23, "height": 37}}
VARIANTS |= {"channels-last": {"memory_format": torch.channels_last}, "1-thread": {"thread_count": 1}}
VARIANTS |= {name: {"instruction_set": name} for name in cpu_extension.SUPPORTED_INSTRUCTION_SETS[1:]}
VARIANTS |= {f"{count}-channels": {"channel_count": count} for count in (24, 192)}
VARIANTS |= {f"x{scale}": {"scale": scale} for scale in (2, 3)}

DEEP_MODELS = ("fecan-light", "fecan", "eimdn-l")  # these repeat the same blocks, and their baselines take minutes
# Compilation dominates a case's duration, so torch.compile runs only where it is the fastest baseline at 320x180, or
# close to it.
COMPILED_CASES = ("shuffle_attention", "gated_ffn", "reconstruct", "imdb", "eimdb", "imdn", "eimdn-s", "eimdn-l")
COMPILED_VARIANTS = ("17x23", "97x131", "500x333", "2000x40")


def is_variant_applicable(name, variant, backward):
    if name in DEEP_MODELS:
        return variant in ("17x23", "97x131")
    if variant == "1920x1080":  # a model's baselines, or eager's backward pass, would need tens of gigabytes
        return name in OPS and not backward
    if "channel_count" in VARIANTS[variant]:
        return name in OPS
    return "scale" not in VARIANTS[variant] or name in UPSAMPLING_CASES


CASES = [
    pytest.param(name, variant, backward, id=f"{'backward' if backward else 'forward'}-{name}-{variant}")
    for backward in (False, True)
    for name in (*OPS, *srk.list_models())
    for variant in VARIANTS
    if is_variant_applicable(name, variant, backward)
]


def measure_copy_time(byte_count):
    """Return the seconds for a copy whose reads and writes total `byte_count` bytes."""
    source, destination = torch.ones(2, byte_count // 8)
    return measure_median_time(lambda: destination.copy_(source), QUICK_SAMPLE_SECONDS)


@pytest.mark.parametrize(("name", "variant", "backward"), CASES)
def test_sweep(run_benchmark, results, monkeypatch, name, variant, backward):
    settings = DEFAULT_SETTINGS | VARIANTS[variant]
    torch.set_num_threads(settings.pop("thread_count", torch.get_num_threads()))
    monkeypatch.setattr(
        cpu_extension, "INSTRUCTION_SET", settings.pop("instruction_set", cpu_extension.INSTRUCTION_SET)
    )
    module, inputs = build_case(name, **settings, backward=backward)
    compiled = name in COMPILED_CASES and variant in COMPILED_VARIANTS and not backward
    interleaved = run_benchmark(module, inputs, backward, compiled, quick=True)

    _, output_bytes = count_work(module, inputs)
    byte_count = (1 + backward) * (sum(x.nbytes for x in inputs) + output_bytes)
    fraction_of_copy = measure_copy_time(byte_count) / interleaved.get_median_seconds()[LIBRARY_NAME]
    row = {
        "case": name,
        "variant": variant,
        "speedup": interleaved.compute_speedup(),
        "fastest_baseline": interleaved.get_fastest_baseline(),
        "fraction_of_roofline": max(interleaved.compute_fraction_of_peak(), fraction_of_copy),
    }
    results.add_rows("sweep_backward" if backward else "sweep_forward", row)
