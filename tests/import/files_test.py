#!/usr/bin/env python3
"""Files as people save them, and the commands that take them."""

import csv
import gzip
import io
import json
import re
import unittest
from collections.abc import Callable, Iterator

from harness import ImportTest, races, sample

TOPOLOGY = "pypto/dyn_topo.txt"
ACCESSES = "pypto/dep_verify_dump/mem_rawtensor_access.csv"

# Each has a race, so that a misreading shows.
RACY = {
    "allreduce.xml": sample("allreduce.xml").replace('depid="1"', 'depid="-1"'),
    "allgather.json": sample("allgather.json").replace('{"name": "nop"},', "", 1),
    "deps.json": sample("deps.json").replace('"wait", ', ""),
    "device.log": sample("device.log"),
    TOPOLOGY: sample(TOPOLOGY),
    ACCESSES: sample(ACCESSES),
}
PARTNER = {"device.log": TOPOLOGY, TOPOLOGY: ACCESSES, ACCESSES: TOPOLOGY}


def as_spreadsheet(text: str, delimiter: str, arrange: Callable[[list[str]], list[str]]) -> str:
    rows = [line.split(",") for line in text.splitlines()]
    width = max(map(len, rows))
    out = io.StringIO()
    csv.writer(out, delimiter=delimiter).writerows(
        arrange(row + [""] * (width - len(row))) for row in [["Exported"], [], *rows, []]
    )
    return out.getvalue()


def variants(name: str, text: str) -> Iterator[str | bytes]:
    for encoding in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"):
        yield text.encode(encoding)
    for ending in ("\r\n", "\r", " \n", "\n\n"):
        yield text.replace("\n", ending)
    yield "\n\n" + text.rstrip()
    yield gzip.compress(text.encode())
    if name.endswith(".xml"):
        yield ('<?xml version="1.0" encoding="ISO-8859-1"?><!-- é -->' + text).encode("latin-1")
        yield re.sub(r'<step (s="\d") (.*)/>', r"<step \2 note='x' \1></step><!-- x -->", text)
    elif name.endswith(".json"):
        yield json.dumps(json.loads(text), sort_keys=True)
        yield "// 𝄞\n/* é */" + text.replace("]\n}", "],\n}")
    else:
        yield "# A note\n" + text.replace("\n", "\n# Another\n", 1)
    if name in (TOPOLOGY, ACCESSES):
        for delimiter in ",;\t|":
            yield as_spreadsheet(text, delimiter, lambda row: row[:9][::-1] + row[9:])
        yield text.replace(",", ";")
        yield text.replace(",", ", ").upper()
        header, *rows = text.splitlines()
        yield "\n".join([header, *reversed(rows)])


class FilesTest(ImportTest):
    def test_a_file_means_the_same_however_it_was_saved(self) -> None:
        for name, text in RACY.items():
            others = [self.write("partner", RACY[PARTNER[name]])] if name in PARTNER else []

            def result(content: str | bytes, others: list[str] = others) -> str:
                report = self.check(self.write("file", content), *others)
                self.assertTrue(races(report))
                return re.sub(r'"line": \d+', "", json.dumps(report))

            expected = result(text)
            for variant in variants(name, text):
                with self.subTest(name=name, variant=variant[:60]):
                    self.assertEqual(result(variant), expected)

    def test_an_invalid_character_is_refused_by_its_line(self) -> None:
        plan = RACY["allreduce.xml"].replace("<gpu", "<!-- \ud800 --><gpu", 1)
        self.write("plan.xml", plan.encode("utf-16", "surrogatepass"))
        self.assert_refused("plan.xml: line 3: the text is not valid UTF-16", "plan.xml")

    def test_an_imported_trace_reports_as_its_source_does(self) -> None:
        for name, text in RACY.items():
            self.write(name, text)
        self.write("pypto/program.json", "{}")
        self.write("pypto/kernel.o", b"\x7fELF\0\0\1")
        for source in ("allreduce.xml", "allgather.json", "deps.json", "pypto"):
            for trace in ("run.trace", "run.txtpb", "run.zst"):
                self.assertEqual(self.racecheck("import", source, "--output", trace).returncode, 0)
                self.assertEqual(self.check(trace), self.check(source))
            self.assertEqual(self.racecheck("fix", source, "--output=fixed").returncode, 0)
            self.assert_clean(self.check("fixed"))

    def test_every_command_recognises_a_plan(self) -> None:
        plan = RACY["allreduce.xml"]
        self.assertIn("read-write race", self.racecheck("-", stdin=plan).stdout)
        self.assertIn("rank 1 scratch", self.racecheck("dump", "-", stdin=plan).stdout)
        why = self.racecheck("why", "-", "rank 1 block 0 step 0 s", "step 0 re", stdin=plan)
        self.assertIn("precedes rank 0 block 1 step 0 re", why.stdout)

    def test_plans_that_are_checked_together_share_nothing(self) -> None:
        relaxed = sample("allgather.json").replace('"signal"', '"rlxsignal"')
        for name in ("a.json", "b.json"):
            self.write(f"plans/{name}", relaxed)
        self.assert_clean(self.check("plans"))
        self.write("plans/c.xml", RACY["allreduce.xml"])
        self.assertEqual(self.racecheck("import", "plans", "--output=traces").returncode, 0)
        self.assertEqual(races(self.check("traces")), races(self.check("plans/c.xml")))
        self.write("trace", "op {}")
        self.assert_refused("trace: a trace cannot be checked together", "plans/c.xml", "trace")
        self.assert_refused("none: the file is empty", "plans/c.xml", self.write("none", ""))

    def test_no_source_is_overwritten(self) -> None:
        for name in (TOPOLOGY, ACCESSES):
            self.write(name, RACY[name])
        for command in ("import", "fix"):
            self.assert_refused("--output=PATH", command, "pypto")
            self.assert_refused("would overwrite", command, "pypto", f"--output={ACCESSES}")
            self.assert_refused(
                "would overwrite", command, TOPOLOGY, ACCESSES, "--output", ACCESSES
            )


if __name__ == "__main__":
    unittest.main()
