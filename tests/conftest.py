import os

import pytest
from hypothesis import HealthCheck, settings

_COMMON = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
settings.register_profile("quick", max_examples=25, derandomize=True, **_COMMON)
settings.register_profile("thorough", max_examples=1000, **_COMMON)
settings.load_profile("thorough" if os.environ.get("THOROUGH") else "quick")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """With FORBID_SKIPS set, as in CI, a test that lacks its tool fails."""
    report = yield
    if report.skipped and os.environ.get("FORBID_SKIPS"):
        report.outcome, report.longrepr = "failed", f"skipped, which CI forbids: {report.longrepr}"
    return report
