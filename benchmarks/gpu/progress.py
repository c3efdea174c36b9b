"""A pytest plugin that records each passed test, and deselects it in later runs on the same sources and tests."""

import os

from .session import get_test_progress, open_results


class ProgressPlugin:
    def __init__(self):
        self._results = open_results()
        self._passed_ids = get_test_progress(self._results)["passed"]

    def pytest_collection_modifyitems(self, items):
        items[:] = [item for item in items if item.nodeid not in self._passed_ids]

    def pytest_runtest_logreport(self, report):
        if report.when == "call" and report.passed and "PYTEST_XDIST_WORKER" not in os.environ:
            self._passed_ids.append(report.nodeid)
            self._results.save()


def pytest_configure(config):
    config.pluginmanager.register(ProgressPlugin())
