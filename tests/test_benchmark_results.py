import subprocess

import pytest

from benchmarks import results_file
from benchmarks.results_file import ResultsFile, load_results
from benchmarks.revision import describe_revision, get_revision

from .conftest import require_programs


@pytest.fixture
def root(tmp_path, monkeypatch):
    """A source tree with one kernel, which results files take their revision from."""
    root = tmp_path / "project"
    (root / "csrc").mkdir(parents=True)
    (root / "csrc/kernel.cu").write_text("original")
    monkeypatch.setattr(results_file, "get_revision", lambda: get_revision(root))
    return root


def commit_all(directory):
    require_programs("git")
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    for arguments in (["init"], ["add", "."], ["commit", "--allow-empty", "-m", "Update"], ["rev-parse", "HEAD"]):
        output = subprocess.check_output([*git, *arguments], cwd=directory, text=True)
    return output.strip()


def add_speedup(results, case, speedup):
    results.add_rows("ops", {"case": case, "speedup": speedup})


@pytest.mark.parametrize("name", ["csrc/kernel.cu", "csrc/new.cuh", "sr_kernels/ops/a.py", "benchmarks/gpu/a.py"])
def test_source_edit_changes_revision(root, name):
    commit, original = commit_all(root), get_revision(root)
    assert (original["commit"], original["modified"]) == (commit, False)
    (root / name).parent.mkdir(parents=True, exist_ok=True)
    (root / name).write_text("edited")
    edited = get_revision(root)
    assert edited["source_hash"] != original["source_hash"]
    assert f"commit {commit[:7]} with uncommitted changes" in describe_revision(edited)


def test_generated_files_and_docs_keep_revision(root):
    original = get_revision(root)
    for name in ("sr_kernels/__pycache__/a.pyc", "csrc/.kernel.cu.swp", "benchmarks/results/a.json", "README.md"):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text("text")
    assert get_revision(root) == original


def test_enclosing_repository_is_not_reported(root):
    commit_all(root.parent)
    assert list(get_revision(root)) == ["source_hash"]


def test_gpu_report_omits_earlier_revision(root, tmp_path):
    path = tmp_path / "results.json"
    add_speedup(ResultsFile(path, "gpu", "machine", "torch 1"), "old_case", 1.25)
    assert not ResultsFile(path, "gpu", "machine", "torch 2").has_row("ops", {"case": "old_case"})

    (root / "csrc/kernel.cu").write_text("edited")
    results = ResultsFile(path, "gpu", "machine", "torch 1")
    assert not results.has_row("ops", {"case": "old_case"})
    add_speedup(results, "new_case", 2.5)
    assert "| new_case | 2.50x |" in (report := path.with_suffix(".md").read_text(encoding="utf-8"))
    assert "old_case" not in report

    (root / "csrc/kernel.cu").write_text("original")
    assert ResultsFile(path, "gpu", "machine", "torch 1").has_row("ops", {"case": "old_case"})


def test_cpu_report_combines_revisions_and_names_each(root, tmp_path):
    path, first_commit = tmp_path / "results.md", commit_all(root)
    for case in "abc":
        add_speedup(ResultsFile(path, "cpu", "machine", "torch 1"), case, 1.0)
    (root / "csrc/kernel.cu").write_text("edited")
    second_commit = commit_all(root)
    add_speedup(ResultsFile(path, "cpu", "machine", "torch 1"), "b", 2.0)
    provenance, table = path.read_text(encoding="utf-8").split("\n\n")[-2:]
    assert table.splitlines()[2:] == ["| a | 1.00x |", "| b | 2.00x |", "| c | 1.00x |"]
    assert provenance.index(first_commit[:7]) < provenance.index("except") < provenance.index(second_commit[:7])
    assert provenance.endswith(": b.")


def test_first_commit_with_same_sources_is_attached(root, tmp_path):
    path = tmp_path / "results.json"
    add_speedup(ResultsFile(path, "gpu", "machine", "torch 1"), "a", 1.0)
    commit = commit_all(root)
    results_file.main([path])
    commit_all(root)
    results_file.main([path])
    assert [run["revision"]["commit"] for run in load_results(path)["runs"]] == [commit]


def test_results_of_another_machine_are_rejected(root, tmp_path):
    ResultsFile(tmp_path / "results.json", "gpu", "first", "torch 1").save()
    with pytest.raises(ValueError, match="results for 'first', but this machine is 'second'"):
        ResultsFile(tmp_path / "results.json", "gpu", "second", "torch 1")
