"""Runs the shipped binary on files that a test writes."""

import json
import os
import subprocess
import tempfile
import unittest
from collections.abc import Hashable, Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

RACECHECK = Path(os.environ.get("RACECHECK", "cli/racecheck")).absolute()
SAMPLES = Path("trace/import/testdata").absolute()

Report = dict[str, Any]
Race = tuple[str, frozenset[str]]
Node = TypeVar("Node", bound=Hashable)


def sample(name: str) -> str:
    return (SAMPLES / name).read_text(encoding="utf-8")


def kinds(report: Report) -> set[str]:
    return {finding["kind"] for finding in report["findings"]}


def races(report: Report) -> set[Race]:
    return {
        (finding["kind"], frozenset(op["name"] for op in finding["ops"]))
        for finding in report["findings"]
        if finding["kind"] in ("read-write", "write-write")
    }


def ancestors(before: Mapping[Node, Iterable[Node]]) -> dict[Node, set[Node]]:
    """All that precedes each node. A node that can never run is left out."""
    done: dict[Node, set[Node]] = {}
    while ready := [n for n in before if n not in done and all(p in done for p in before[n])]:
        for node in ready:
            done[node] = set(before[node]).union(*(done[other] for other in before[node]))
    return done


class ImportTest(unittest.TestCase):
    def setUp(self) -> None:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def write(self, name: str, content: str | bytes) -> str:
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return name

    def racecheck(self, *arguments: str, stdin: str = "") -> subprocess.CompletedProcess[str]:
        command = [str(RACECHECK), *arguments]
        return subprocess.run(
            command, cwd=self.folder, input=stdin, capture_output=True, text=True, check=False
        )

    def check(self, *arguments: str) -> Report:
        result = self.racecheck("--format=json", *arguments)
        self.assertEqual(result.stderr, "")
        report: Report = json.loads(result.stdout)
        codes = {"clean": 0, "findings": 1, "incomplete": 3}
        self.assertEqual(result.returncode, codes[report["verdict"]])
        return report

    def assert_clean(self, report: Report) -> None:
        self.assertEqual((report["findings"], report["not_checked"]), ([], []))

    def assert_incomplete(self, report: Report, reason: str) -> None:
        self.assertEqual((report["verdict"], report["findings"]), ("incomplete", []))
        self.assertIn(reason, "\n".join(report["not_checked"]))

    def assert_refused(self, cause: str, *arguments: str) -> None:
        result = self.racecheck(*arguments)
        self.assertEqual((result.returncode, result.stderr.count("\n")), (2, 1), result.stdout)
        self.assertIn(cause, result.stderr)

    def assert_edits_refused(self, name: str, cases: Iterable[tuple[str, str, str]]) -> None:
        """Each case is text of the sample, what replaces it once, and the message."""
        for old, new, cause in cases:
            with self.subTest(cause):
                self.assertIn(old, sample(name))
                self.assert_refused(cause, self.write("file", sample(name).replace(old, new, 1)))
