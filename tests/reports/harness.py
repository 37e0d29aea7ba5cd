"""What the tests of this folder share. They run the program from the root of Bazel's runfiles."""

import json
import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

RACECHECK = Path(os.environ.get("RACECHECK", "cli/racecheck")).absolute()
CORPUS = Path("tests/corpus/traces").absolute()
TESTDATA = Path("tests/reports/testdata").absolute()
# Three races, a warning and an opaque op, each at sites of its own.
ENGINE = TESTDATA / "engine.txtpb"
# A race in which every name is hostile.
HOSTILE = TESTDATA / "hostile_names.txtpb"


def valid_cases() -> list[Path]:
    return [case for case in sorted(CORPUS.iterdir()) if not case.name.startswith("invalid_")]


class Case(unittest.TestCase):
    def setUp(self) -> None:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def write(self, name: str, text: str | bytes) -> str:
        (self.folder / name).write_bytes(text.encode() if isinstance(text, str) else text)
        return name

    def read(self, name: str) -> str:
        return (self.folder / name).read_text(encoding="utf-8")

    def launch(self, *words: str | Path) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            [RACECHECK, *words], cwd=self.folder, capture_output=True, encoding="utf-8", check=False
        )

    def output(self, *words: str | Path, status: int | None = None) -> str:
        run = self.launch(*words)
        self.assertEqual(run.stderr, "")
        if status is not None:
            self.assertEqual(run.returncode, status, run.stdout)
        return run.stdout

    def report(self, *words: str | Path, status: int | None = None) -> Any:
        return json.loads(self.output("--format=json", *words, status=status))

    def refuses(self, cause: str, *words: str | Path) -> None:
        run = self.launch(*words)
        self.assertEqual((run.returncode, run.stdout, run.stderr.count("\n")), (2, "", 1), run)
        self.assertIn(cause, run.stderr)


def run_tests(case: type[Case]) -> None:
    """Runs the tests and exits. Bazel learns of each, so that a skipped one is counted as such."""
    names = unittest.defaultTestLoader.getTestCaseNames(case)
    result = unittest.TextTestRunner(verbosity=2).run(unittest.TestSuite(map(case, names)))
    outcomes = {"skipped": result.skipped, "failure": result.failures + result.errors}
    suite = ElementTree.Element("testsuite", name=case.__name__)
    for name in names:
        element = ElementTree.SubElement(suite, "testcase", name=name)
        for tag, entries in outcomes.items():
            if any(test.id().split()[0].endswith(f".{name}") for test, _ in entries):
                ElementTree.SubElement(element, tag)
    if path := os.environ.get("XML_OUTPUT_FILE"):
        ElementTree.ElementTree(suite).write(path)
    sys.exit(not result.wasSuccessful())
