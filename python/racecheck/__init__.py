"""Checks traces of GPU programs for races, and reads racecheck's reports."""

from racecheck._command import Error, check, command
from racecheck._report import Finding, Frame, Op, Report, read_report

__all__ = ["Error", "Finding", "Frame", "Op", "Report", "check", "command", "read_report"]
