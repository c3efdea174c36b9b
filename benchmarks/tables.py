"""Renders benchmark results as Markdown."""

from collections import defaultdict

from sr_kernels.benchmarking import LIBRARY_NAME

from .revision import describe_revision

TITLES = {
    "models": "Models at x4, ms",
    "forward_memory": "Peak memory of a forward pass, MB",
    "thread_overhead": "CPU time at 320x180, relative to one thread",
    "ops": "Ops, FECAN's at 42 channels and IMDN's at 64, ms",
    "training": "Forward plus backward, ms",
    "training_memory": "Peak memory of forward plus backward on 16 patches of 48x48, MB",
    "training_step": "A training step on 16 patches of 48x48, ms",
    "upscale_large_photo": "`sr-kernels upscale` with fecan-tiny at x4, from JPEG to PNG",
    "upscale_command": "Twenty photos of 1 megapixel at x4, as a process, seconds",
    "upscale_pipeline": "Eight photos of 800x600 at x4, seconds",
    "sweep_forward": "Sweep, forward: speedup, fastest baseline, fraction of the roofline",
    "sweep_backward": "Sweep, forward plus backward: speedup, fastest baseline, fraction of the roofline",
    "gpu_compiled": "In CUDA graphs, against eager PyTorch and torch.compile, ms",
    "gpu_graphed": "In CUDA graphs, against eager PyTorch, ms",
    "gpu_eager": "Without CUDA graphs, against eager PyTorch, ms",
    "gpu_profile": "Time per kernel in one forward pass",
    "cuda_networks": "FECAN at x4 on the CUDA kernels, float16, 1920x1080",
    "cuda_block": "A block's CUDA kernels, float16, 1920x1080: registers / bytes spilled",
    "launches_by_case": "Each op and model, float16, 500x333",
    "triton_block": "A fecan-tiny block's Triton kernels, float32, 1920x1080: registers / bytes spilled",
}

# The fields that identify a row. The others are measurements.
KEY_FIELDS = ("case", "dtype", "input", "variant", "implementation", "kernel")

# Each measurement's column heading and format. One without a heading is a dict, with one column per entry.
COLUMNS = {
    "ms": (None, "{:.2f}"),
    "gpu_ms": (None, "{:.3f}"),
    "step_ms": (None, "{:.0f}"),
    "seconds": (None, "{:.1f}"),
    "megabytes": (None, "{:.1f}"),
    "training_megabytes": (None, "{:.0f}"),
    "relative_cpu_time": (None, "{:.2f}"),
    "speedup": ("speedup", "{:.2f}x"),
    "channels_last_speedup": ("speedup, channels-last", "{:.2f}x"),
    "fraction_of_peak": ("of FMA peak", "{:.0%}"),
    "fraction_of_eager": ("of eager", "{:.0%}"),
    "fraction_of_copy": ("of copy bandwidth", "{:.0%}"),
    "channels_last_fraction_of_copy": ("of copy bandwidth, channels-last", "{:.0%}"),
    "overhead": ("overhead", "{:.0%}"),
    "peak_gigabytes": ("peak memory, GB", "{:.2f}"),
    "total_seconds": ("seconds", "{:.1f}"),
    "seconds_per_megapixel": ("seconds per megapixel, excluding startup", "{:.2f}"),
    "first_call_seconds": ("first call, s", "{:.2f}"),
    "compile_seconds": ("baseline compilation, s", "{:.0f}"),
    "launch_count": ("launches", "{:g}"),
    "microseconds": ("total, µs", "{:.1f}"),
    "fraction_of_total": ("of all kernels", "{:.0%}"),
    "block_launch_count": ("launches per block", "{}"),
    "block_gigabytes": ("GB per block", "{:.2f}"),
    "instruction_count": ("warp instructions per 32 pixels", "{:,.0f}"),
    "matrix_instruction_count": ("of which HMMA", "{:,.0f}"),
    "host_ms": ("host, ms", "{:.2f}"),
    "cuda_launch_count": ("of which CUDA", "{}"),
    "eager_operator_count": ("eager's operators", "{}"),
    "moved_megabytes": ("MB", "{:,.0f}"),
    "eager_moved_megabytes": ("eager's MB", "{:,.0f}"),
    "shared_bytes": ("shared memory, bytes", "{:,}"),
    "resources": (None, "{}"),
}
BASELINE_INITIALS = {"eager": "E", "torch.compile": "C", "ONNX Runtime": "R", "OpenVINO": "V"}


def get_row_key(row):
    return tuple(row[field] for field in KEY_FIELDS if field in row)


def get_reported_runs(results):
    """A GPU report shows only the latest run. The CPU suite takes hours, so its report combines partial runs."""
    return results["runs"][-1:] if results["suite"] == "gpu" else results["runs"]


def select_rows(results, table_name):
    """Return the latest version of each row in a table, with its run's `revision` added."""
    return list(
        {
            get_row_key(row): row | {"revision": run["revision"]}
            for run in get_reported_runs(results)
            for row in run["tables"].get(table_name, ())
        }.values()
    )


def format_row(row):
    cells = {field: row[field] for field in KEY_FIELDS if field in row}
    for field, value in row.items():
        if field not in (*KEY_FIELDS, "revision"):
            heading, template = COLUMNS[field]
            for name, number in ({heading: value} if heading else value).items():
                cells[f"**{name}**" if name.startswith(LIBRARY_NAME) else name] = template.format(number)
    return cells


def format_sweep(rows):
    """Pivot the rows into one row per case and one column per variant."""
    cases = {}
    for row in rows:
        initial = BASELINE_INITIALS[row["fastest_baseline"].removesuffix(" channels-last")]
        cell = f"{row['speedup']:.1f}x {initial}, {row['fraction_of_roofline']:.0%}"
        cases.setdefault(row["case"], {"case": row["case"]})[row["variant"]] = cell
    return list(cases.values())


def format_table(rows):
    """Return a Markdown table. Each row maps column headings to text, and may omit columns."""
    headings = dict.fromkeys(heading for row in rows for heading in row)
    lines = [headings, ["---"] * len(headings), *([row.get(heading, "") for heading in headings] for row in rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def format_page(heading, introduction, sections):
    """Return a page for benchmarks/results. `sections` maps each title to its Markdown."""
    paragraphs = [f"# {heading}", f"{introduction} [The method](../../docs/benchmarks.md)."]
    return "\n\n".join(paragraphs + [f"## {title}\n\n{text}" for title, text in sections.items()]) + "\n"


def describe_provenance(rows):
    """Name the revision of most rows, and list the rows of every other revision."""
    keys_by_revision = defaultdict(list)
    for row in rows:
        keys_by_revision[describe_revision(row["revision"])].append(get_row_key(row))
    most_common, *others = sorted(keys_by_revision, key=lambda revision: -len(keys_by_revision[revision]))
    exceptions = "".join(f", except these, {name}: {_format_keys(keys_by_revision[name])}" for name in others)
    return f"{most_common[0].upper()}{most_common[1:]}{exceptions}."


def _format_keys(keys):
    details_by_case = defaultdict(list)
    for case, *details in keys:
        details_by_case[case] += details
    return "; ".join(f"{case} ({', '.join(details)})" if details else case for case, details in details_by_case.items())


def describe_run(run, suite):
    cells = {"results": describe_revision(run["revision"]), "environment": run["environment"]}
    if suite == "gpu":
        cells["GPU tests"] = "passed" if run.get("tests", {}).get("all_passed") else "not completed"
    return cells | ({"notes": run["notes"]} if "notes" in run else {})


def render_results(results):
    sections = {"Runs": format_table([describe_run(run, results["suite"]) for run in get_reported_runs(results)])}
    for table_name, title in TITLES.items():
        if rows := select_rows(results, table_name):
            cells = format_sweep(rows) if table_name.startswith("sweep") else list(map(format_row, rows))
            sections[title] = f"{describe_provenance(rows)}\n\n{format_table(cells)}"
    introduction = f"{results.get('notes', '')} This page is rendered from the JSON file of the same name."
    return format_page(results["machine"], introduction.strip(), sections)
