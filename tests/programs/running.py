"""What the tests of `racecheck run` have in common."""

import os
import re
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

RACECHECK = str(Path("cli/racecheck").resolve())
PROGRAMS = "tests/programs/cuda_programs"
VIRTUAL = ["run", "--virtual"]


def racecheck(
    *words: str, stdin: str = "", program: str = RACECHECK, **variables: str
) -> tuple[int, str]:
    done = subprocess.run(
        [program, *words],
        input=stdin,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env=os.environ | variables,
        text=True,
        timeout=120,
        check=False,
    )
    # Whether a finding is told before the report depends on the machine's speed.
    return done.returncode, re.sub(r"(?m)^racecheck: so far: .*\n", "", done.stdout)


class RunCase(unittest.TestCase):
    def setUp(self) -> None:
        self.folder = Path(tempfile.mkdtemp())
        self.addCleanup(shutil.rmtree, self.folder)

    def expect(self, result: tuple[int, str], code: int, *phrases: str) -> None:
        self.assertEqual(result[0], code, result[1])
        for phrase in phrases:
            self.assertIn(phrase, result[1])
