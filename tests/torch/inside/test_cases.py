"""Runs both twins of each case that needs one process. ../test_run.py judges the findings."""

import runpy
import sys
from pathlib import Path

import pytest

CASES = [
    case
    for case in sorted(Path(__file__).parent.parent.glob("cases/*.py"))
    if "# ranks:" not in case.read_text()
]


@pytest.mark.parametrize("twin", ["bad", "ok"])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.stem)
def test_case(case, twin, monkeypatch):
    monkeypatch.setattr(sys, "argv", [str(case), twin])
    names = runpy.run_path(str(case))
    assert names["bad"] == (twin == "bad")
    # Its twin defines the same custom ops.
    if "library" in names:
        names["library"]._destroy()
