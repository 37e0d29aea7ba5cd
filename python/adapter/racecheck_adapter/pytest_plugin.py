"""Tells the probe which test is running, so that findings are charged to it."""

from __future__ import annotations

from collections.abc import Iterator

import pytest

from racecheck_adapter import probe


@pytest.hookimpl(hookwrapper=True)  # type: ignore[untyped-decorator]
def pytest_runtest_protocol(item: pytest.Item) -> Iterator[None]:
    if probe.is_loaded:
        probe.set_test(item.nodeid)
    yield
    if probe.is_loaded:
        probe.set_test(None)
