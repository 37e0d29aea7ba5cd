"""The parts of a JSON report that tests look at. `Report.json` has the rest."""

import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Frame:
    function: str
    file: str
    line: int

    @staticmethod
    def from_json(frame: dict[str, Any]) -> "Frame":
        return Frame(frame.get("function", ""), frame.get("file", ""), frame.get("line", 0))


@dataclass(frozen=True)
class Op:
    name: str
    role: str | None  # Its part in the finding, such as "read" or "free".
    frames: tuple[Frame, ...]
    queue: str | None
    device: int | None
    test: str | None

    @staticmethod
    def from_json(op: dict[str, Any]) -> "Op":
        return Op(
            name=op.get("name", ""),
            role=op.get("role"),
            frames=tuple(map(Frame.from_json, op.get("frames", []))),
            queue=op.get("queue"),
            device=op.get("device"),
            test=op.get("test"),
        )


@dataclass(frozen=True)
class Finding:
    kind: str
    severity: str  # "error" or "warning".
    message: str
    ops: tuple[Op, ...]
    fixes: tuple[str, ...]
    fingerprint: str

    @staticmethod
    def from_json(finding: dict[str, Any], all_fixes: list[dict[str, Any]]) -> "Finding":
        return Finding(
            kind=finding["kind"],
            severity=finding["severity"],
            message=finding["message"],
            ops=tuple(map(Op.from_json, finding.get("ops", []))),
            fixes=tuple(all_fixes[index]["message"] for index in finding.get("fixes", [])),
            fingerprint=finding["fingerprint"],
        )


@dataclass(frozen=True)
class Report:
    verdict: str  # "clean", "findings" or "incomplete".
    findings: tuple[Finding, ...]
    not_checked: tuple[str, ...]
    notes: tuple[str, ...]
    json: dict[str, Any] = field(repr=False, compare=False)

    @property
    def is_clean(self) -> bool:
        """False also if something was not checked, though there may be no finding."""
        return self.verdict == "clean"

    @staticmethod
    def from_json(report: dict[str, Any]) -> "Report":
        fixes = report.get("fixes", [])
        return Report(
            verdict=report["verdict"],
            findings=tuple(Finding.from_json(one, fixes) for one in report.get("findings", [])),
            not_checked=tuple(report.get("not_checked", [])),
            notes=tuple(report.get("notes", [])),
            json=report,
        )


def read_report(path: str | os.PathLike[str]) -> Report:
    """Reads what `--format=json` wrote. Raises ValueError if the file is something else."""
    try:
        return Report.from_json(json.loads(Path(path).read_bytes()))
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise ValueError(f"{path} is no JSON report of racecheck: {error!r}") from error
