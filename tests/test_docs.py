import re
import runpy
import shlex
from pathlib import Path

import pytest
from PIL import Image
from skimage import data

from benchmarks.chart import select_chart_rows
from benchmarks.results_file import load_results
from benchmarks.tables import render_results, select_rows
from sr_kernels.cli import main
from sr_kernels.cli.parser import build_parser

from .conftest import ROOT

PAGES = {
    str(path.relative_to(ROOT)): path.read_text(encoding="utf-8")
    for pattern in ("*.md", "docs/*.md", "models/*.md", "benchmarks/results/*.md")
    for path in sorted(ROOT.glob(pattern))
}
CPU_RESULTS = load_results(ROOT / "benchmarks/results/amd-epyc-zen3.json")


def find_examples(page, language):
    return re.findall(rf"```{language}\n(.*?)```", PAGES[page], re.DOTALL)


def find_commands(page):
    lines = [shlex.split(line, comments=True) for block in find_examples(page, "sh") for line in block.splitlines()]
    return [argv[1:] for argv in lines if argv[:1] == ["sr-kernels"]]


@pytest.fixture
def _photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("photo.jpg", "photo.png", "holiday/a.jpg", "photos/a.png", "other-photos/b.png", "Set5/HR/a.png"):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(data.chelsea()[:128, :132]).save(name)
    Path("Set14").symlink_to("Set5")


@pytest.mark.usefixtures("_photos")
@pytest.mark.parametrize("page", [page for page in PAGES if find_examples(page, "python")])
def test_python_examples_run(page):
    for example in find_examples(page, "python"):
        exec(example, {})


@pytest.mark.usefixtures("_photos")
@pytest.mark.parametrize("page", [page for page in PAGES if find_commands(page)])
def test_commands_run(page):
    """Training runs one step. `bench` and the model cards' commands take minutes, so they are only parsed."""
    for arguments in find_commands(page):
        if build_parser().parse_args(arguments).command != "bench" and not page.startswith("models/"):
            assert main(arguments + ["--steps", "1"] * (arguments[0] == "train")) == 0, arguments


@pytest.mark.parametrize("page", PAGES)
def test_relative_links_resolve(page):
    for file, anchor in re.findall(r"]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[page]):
        target = (ROOT / page).parent / file if file else ROOT / page
        assert target.exists(), file
        headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings], file


@pytest.mark.parametrize("path", sorted(ROOT.glob("benchmarks/results/*.json")), ids=lambda path: path.stem)
def test_results_page_matches_json(path):
    """If this fails, run `python -m benchmarks.results_file` on the JSON file."""
    assert path.with_suffix(".md").read_text(encoding="utf-8") == render_results(load_results(path))


def test_chart_matches_results():
    chart, rows = (ROOT / "docs/speed.svg").read_text(encoding="utf-8"), select_chart_rows(CPU_RESULTS)
    assert re.findall(r">([\d.]+x)<", chart) == [f"{row['speedup']:.2f}x" for row in rows]
    assert re.findall(r">([\d,]+) ms<", chart) == [f"{row['ms']['sr_kernels']:,.0f}" for row in rows]


def test_readme_speedups_match_results():
    """Every decimal speedup in the README, in order of appearance, must come from the results."""
    rows = [*select_rows(CPU_RESULTS, "upscale_command"), *select_rows(CPU_RESULTS, "training")]
    assert re.findall(r"\d+\.\d+x\b", PAGES["README.md"]) == [f"{row['speedup']:.1f}x" for row in rows]


def test_readme_memory_figures_match_results():
    readme = " ".join(PAGES["README.md"].split())
    percentages = [round(100 * row["fraction_of_eager"]) for row in select_rows(CPU_RESULTS, "training_memory")]
    assert f"{min(percentages)} to {max(percentages)}% of eager's memory" in readme
    gigabytes = {row["input"]: row["peak_gigabytes"] for row in select_rows(CPU_RESULTS, "upscale_large_photo")}
    assert f"about {gigabytes['4000x3000']:.0f} GB" in readme


def test_demo(tmp_path, capsys):
    runpy.run_path(str(ROOT / "examples/demo.py"))["main"](str(tmp_path / "demo.png"))
    bicubic_psnr, model_psnr = map(float, re.findall(r"([\d.]+) dB", capsys.readouterr().out))
    assert model_psnr > bicubic_psnr + 2
    with Image.open(tmp_path / "demo.png") as grid:
        assert grid.width == 2 * 512 + 3 * 8
