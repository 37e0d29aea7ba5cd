"""Checks traces of GPU programs for races, and reads racecheck's reports."""

from racecheck._command import Error, check, command
from racecheck._report import Finding, Frame, Op, Report, read_report
from racecheck._rows import label_rows

__all__ = [
    "Error",
    "Finding",
    "Frame",
    "Op",
    "Report",
    "check",
    "command",
    "label_rows",
    "read_report",
]
