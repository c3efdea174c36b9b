"""Identifies the code that a benchmark measures, with or without a Git repository."""

import hashlib
import subprocess
from pathlib import Path

ROOT = Path(__file__).parent.parent
SOURCE_PATTERNS = ("sr_kernels/**/*", "csrc/**/*", "benchmarks/**/*.py")
TEST_PATTERNS = ("tests/**/*",)


def hash_files(patterns, root=ROOT):
    """Return a digest of the relative paths and contents of the matching files, except bytecode and hidden files."""
    digest = hashlib.sha256()
    for name in sorted(path.relative_to(root).as_posix() for pattern in patterns for path in root.glob(pattern)):
        if (root / name).is_file() and "/__pycache__/" not in name and "/." not in name:
            digest.update(name.encode() + b"\0" + hashlib.sha256((root / name).read_bytes()).digest())
    return digest.hexdigest()[:12]


def get_revision(root=ROOT):
    """Return `source_hash` and, in a Git checkout, `commit` and whether the sources differ from it (`modified`)."""

    def run_git(*arguments):
        # --git-dir stops Git from finding a repository that merely contains `root`.
        command = ["git", "--git-dir=.git", "--no-optional-locks", *arguments]
        return subprocess.check_output(command, cwd=root, stderr=subprocess.DEVNULL, text=True).strip()

    revision = {"source_hash": hash_files(SOURCE_PATTERNS, root)}
    try:
        changes = run_git("status", "--porcelain", "-uall", "--", *(f":(glob){pattern}" for pattern in SOURCE_PATTERNS))
        return revision | {"commit": run_git("rev-parse", "HEAD"), "modified": bool(changes)}
    except (FileNotFoundError, subprocess.CalledProcessError):
        return revision


def describe_revision(revision):
    """`recorded_in` marks results for which only the commit that added them to the repository is known."""
    if "recorded_in" in revision:
        return f"recorded in commit {revision['recorded_in'][:7]}"
    sources = f"source hash {revision['source_hash']}"
    if "commit" not in revision:
        return f"measured at {sources}"
    changes = " with uncommitted changes" if revision["modified"] else ""
    return f"measured at commit {revision['commit'][:7]}{changes} ({sources})"
