"""One machine's results, for the CPU and GPU suites: a JSON file, and the Markdown rendered from it.

`python -m benchmarks.results_file FILE.json...` renders the Markdown again, and adds the commit to results that were
measured on a copy of the current sources. docs/benchmarks.md describes the format.
"""

import json
import re
import sys
from pathlib import Path

from sr_kernels.files import write_atomically

from .revision import get_revision
from .tables import get_row_key, render_results


def load_results(path):
    return json.loads(Path(path).with_suffix(".json").read_text(encoding="utf-8"))


def save_results(results, path):
    # Table rows are at indentation level 5. Joining their lines gives one row per line, which keeps diffs readable.
    json_text = re.sub(r"\n {6,}|\n {5}(?=})", " ", json.dumps(results, indent=1)) + "\n"
    for suffix, text in ((".json", json_text), (".md", render_results(results))):
        with write_atomically(Path(path).with_suffix(suffix)) as temporary_path:
            temporary_path.write_text(text, encoding="utf-8")


def attach_commit(results, revision):
    """Name the commit in runs that measured `revision`'s sources before they were committed, or outside Git."""
    for run in results["runs"]:
        is_same_source = run["revision"].get("source_hash") == revision["source_hash"]
        if is_same_source and run["revision"].get("modified", True) and "commit" in revision:
            run["revision"] = revision


class ResultsFile:
    """Records into the run of the current sources and `environment`. Other runs in the file are kept unchanged.

    With `path=None`, the results stay in memory.
    """

    def __init__(self, path, suite, machine, environment):
        self.path = path and Path(path).with_suffix(".json")
        self.results = {"suite": suite, "machine": machine, "runs": []}
        if self.path and self.path.exists():
            self.results = load_results(self.path)
        if self.results["machine"] != machine:
            raise ValueError(
                f"{self.path} has results for {self.results['machine']!r}, but this machine is {machine!r}; "
                "pass another file to --results"
            )
        revision, runs = get_revision(), self.results["runs"]
        attach_commit(self.results, revision)
        self.run = {"revision": revision, "environment": environment, "tables": {}}
        for run in runs:
            if (run["revision"].get("source_hash"), run["environment"]) == (revision["source_hash"], environment):
                self.run = run
        runs[:] = [*(run for run in runs if run is not self.run), self.run]

    def has_row(self, table_name, fields):
        """Return whether the current run has a row that includes all of `fields`."""
        return any(fields.items() <= row.items() for row in self.run["tables"].get(table_name, ()))

    def add_rows(self, table_name, *rows):
        """Add or replace `rows` in the current run, and save the file."""
        all_rows = [*self.run["tables"].get(table_name, ()), *map(_round_floats, rows)]
        self.run["tables"][table_name] = list({get_row_key(row): row for row in all_rows}.values())
        self.save()

    def save(self):
        if self.path:
            save_results(self.results, self.path)

    def render_current_run(self):
        return render_results(self.results | {"runs": [self.run]})


def _round_floats(value):
    if isinstance(value, dict):
        return {name: _round_floats(item) for name, item in value.items()}
    return float(f"{value:.6g}") if isinstance(value, float) else value


def main(paths):
    for path in paths:
        results = load_results(path)
        attach_commit(results, get_revision())
        save_results(results, path)


if __name__ == "__main__":
    main(sys.argv[1:])
