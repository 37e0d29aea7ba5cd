#!/usr/bin/env python3
"""Usage: run_docs_test.py RACECHECK

Shows that each kind of block can pass, and that it fails when the page is wrong.
"""

import contextlib
import io
import sys
import tempfile
import unittest
from pathlib import Path

from run_docs import run_page

RACE = """op { name: "a" access { mode: WRITE size: 8 } }
op { name: "b" access { mode: WRITE size: 8 } }"""


def fenced(language: str, text: str, marker: str = "") -> str:
    return (f"<!-- {marker} -->\n" if marker else "") + f"```{language}\n{text}\n```\n"


RIGHT = [
    fenced("console", "$ seq 5\n1\n...\n5\n$ false\n$ echo $? \\\n  done\n1 d..."),
    fenced("sh", "test -f made", "setup: touch made"),
    fenced("yaml", "- name: step\n  run: |\n    true\n  path: |\n    false"),
    fenced("sh", "exit 3", "exit: 3"),
    fenced("textproto", f"# expect: error write-write b a\n{RACE}"),
    fenced("textproto", "# exit: 2\nop { queue: 7 }"),
    fenced("text", "saved", "file: a/b") + fenced("text", "saved", "output: cat a/b"),
    fenced("cpp", "one();\n// ...\nthree();", "from: source"),
    fenced("sh", "two()", "tested-by: source"),
    fenced("sh", "false", "not-run: it needs a GPU"),
    "# A `title`\n[here](#a-title), [there](source)\n\n- An item\n\n    that goes on.\n",
]
WRONG = [
    fenced("console", "$ seq 2\n1"),
    fenced("console", "$ seq 2\n...\n3"),
    fenced("console", "$ exit\n$ true"),
    fenced("console", "no prompt"),
    fenced("sh", "false\ntrue"),
    fenced("sh", "echo apt-get install"),
    fenced("sh", "true", "setup: false"),
    fenced("yaml", "job:\n  script: |\n    true\n    false"),
    fenced("yaml", "job: none"),
    fenced("textproto", RACE),
    fenced("textproto", f"# expect: error read-write a b\n{RACE}"),
    fenced("textproto", "op { queue: 7 }"),
    fenced("text", "other", "output: echo this"),
    fenced("cpp", "one();\nthree();", "from: source"),
    fenced("cpp", "three();\n// ...\none();", "from: source"),
    fenced("cpp", "one();", "from: missing"),
    fenced("sh", "four()", "tested-by: source"),
    fenced("cpp", "one();"),
    fenced("sh", "true", "not-ran: a typo"),
    "<!-- not-run: astray -->\nProse.\n",
    "```sh\ntrue\n",
    "Prose.\n\n    code\n",
    "[where](#nowhere)",
    "[what](missing.md)",
]


class RunDocsTest(unittest.TestCase):
    def failures(self, text: str) -> int:
        with tempfile.TemporaryDirectory() as scratch, contextlib.redirect_stdout(io.StringIO()):
            root = Path(scratch)
            (root / "source").write_text("  one();\n  two();\n  three();\n")
            (root / "page.md").write_text(text)
            return run_page(root / "page.md", root, [Path(sys.argv[1]).parent])["failed"]

    def test_right_pages_pass(self) -> None:
        self.assertEqual([text for text in RIGHT if self.failures(text) != 0], [])

    def test_wrong_pages_fail(self) -> None:
        self.assertEqual([text for text in WRONG if self.failures(text) != 1], [])


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
