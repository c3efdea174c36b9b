"""Times and profiles each case. A group of cases completes all phases before the next group starts."""

import pytest
import torch

from sr_kernels.benchmarking import (
    LIBRARY_NAME,
    InterleavedBenchmark,
    create_runner,
    iter_torch_baselines,
    time_call,
    time_on_gpu,
)

from .cases import DEVICE, PUBLIC_OPS, list_case_groups
from .precompile import discard_autotuning_results, precompile_baselines
from .profiling import profile_case

PHASES = ("graphed", "eager", "profile", "compiled")  # each has the table "gpu_PHASE"; the slowest is last
REPETITION_COUNT = 3
CHANNELS_LAST_NAME = f"{LIBRARY_NAME} channels-last"
PARAMETERS = [
    pytest.param(phase, case, group_index, id=f"{phase}-{case.test_id}")
    for group_index, cases in enumerate(list_case_groups())
    for phase in PHASES
    for case in cases
    if phase != "profile" or case.is_target
]


def time_case(case, phase):
    module, inputs = case.build()
    benchmark = InterleavedBenchmark(module, inputs, DEVICE == "cuda" and phase != "eager", case.backward)
    field_prefixes = {LIBRARY_NAME: ""}
    if not case.backward:
        channels_last_inputs = [x.contiguous(memory_format=torch.channels_last) for x in inputs]
        benchmark.add_implementation(CHANNELS_LAST_NAME, create_runner(module, channels_last_inputs, benchmark.backend))
        field_prefixes[CHANNELS_LAST_NAME] = "channels_last_"
    setup_seconds, baselines = time_call(list, iter_torch_baselines(module, inputs, phase == "compiled", case.backward))
    for name, baseline in baselines:
        benchmark.add_baseline(name, baseline)
    for _ in range(REPETITION_COUNT):
        benchmark.run_repetition()

    seconds = benchmark.get_median_seconds()
    row = case.row_key | {"gpu_ms": {name: 1000 * value for name, value in seconds.items()}}
    row |= {f"{prefix}speedup": benchmark.compute_speedup(name) for name, prefix in field_prefixes.items()}
    if phase != "eager" and case.name in PUBLIC_OPS and case.size == "1920x1080":  # these are memory-bound
        destination = torch.empty_like(inputs[0])
        copy_seconds = time_on_gpu(lambda: destination.copy_(inputs[0]))
        row |= {f"{prefix}fraction_of_copy": copy_seconds / seconds[name] for name, prefix in field_prefixes.items()}
    if phase == PHASES[0]:  # later phases find the kernels compiled and validated
        row["first_call_seconds"] = benchmark.first_call_seconds
    if phase == "compiled":
        row["compile_seconds"] = setup_seconds
    return row


@pytest.fixture(scope="session")
def precompile_group(request, results, inductor_cache_directory):
    """Return a function that precompiles the selected, unmeasured cases of a group on its first call for that group."""
    pending_cases = {}
    for parameters in (item.callspec.params for item in request.session.items):
        if parameters["phase"] == "compiled" and not results.has_row("gpu_compiled", parameters["case"].row_key):
            pending_cases.setdefault(parameters["group_index"], []).append(parameters["case"])

    def precompile(group_index):
        if cases := pending_cases.pop(group_index, None):
            if (job_count := request.config.getoption("jobs")) > 1:
                precompile_baselines(cases, job_count)
            discard_autotuning_results(inductor_cache_directory)

    return precompile


@pytest.mark.parametrize(("phase", "case", "group_index"), PARAMETERS)
def test_speed(results, precompile_group, profiler_process, phase, case, group_index):
    table_name = f"gpu_{phase}"
    if results.has_row(table_name, case.row_key):
        pytest.skip("already measured on these sources")
    if phase == "compiled":
        precompile_group(group_index)
    rows = profiler_process.submit(profile_case, case).result() if phase == "profile" else [time_case(case, phase)]
    results.add_rows(table_name, *rows)
