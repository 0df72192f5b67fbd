"""The fixtures that every test can use, and no silent skips in CI."""

import os

import pytest

pytest_plugins = [
    "tests.support.api",
    "tests.support.browser",
    "tests.support.isolation",
    "tests.support.recordings",
    "tests.support.released",
    "tests.support.servers",
    "tests.support.proxy",  # After the servers, which it imports.
    "tests.support.world",
]


def fail_if_skipped_in_ci(report):
    if os.environ.get("CI") == "true" and report.skipped and not hasattr(report, "wasxfail"):
        report.outcome = "failed"
        report.longrepr = f"CI allows no skips. {report.longrepr[-1]}"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return fail_if_skipped_in_ci((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return fail_if_skipped_in_ci((yield))
