#!/usr/bin/env python3
"""The report formats, and what a terminal gets."""

import contextlib
import json
import os
import pty
import re
import select
import subprocess
import time
import unicodedata
from typing import Any
from xml.etree import ElementTree

from harness import CORPUS, ENGINE, HOSTILE, RACECHECK, TESTDATA, Case, run_tests, valid_cases

FORMATS = ["text", "json", "sarif", "junit", "html"]
ALSO = [f"--also={each}:out.{each}" for each in FORMATS]
TRIAGED = [f"--suppressions={TESTDATA}/version_1.suppressions", "--baseline=known"]


def drain(terminal: int) -> str:
    """What was written to a terminal whose other end has been closed."""
    text = b""
    with contextlib.suppress(OSError):
        while more := os.read(terminal, 4096):
            text += more
    os.close(terminal)
    return text.decode().replace("\r\n", "\n")


class FormatsTest(Case):
    def sarif_run(self) -> Any:
        sarif = json.loads(self.read("out.sarif"))
        self.assertEqual(sarif["version"], "2.1.0")
        (run,) = sarif["runs"]
        rules = {rule["id"]: rule for rule in run["tool"]["driver"]["rules"]}
        for result in run["results"]:
            meaning = rules[result["ruleId"]]["shortDescription"]["text"]
            self.assertNotEqual(meaning, result["ruleId"])
            self.assertIn(result["level"], ["error", "warning"])
            self.assertTrue(result["message"]["text"])
            place = result["locations"][0]["physicalLocation"]
            self.assertRegex(place["artifactLocation"]["uri"], r"^(file://)?[\w.~/%-]+$")
            self.assertGreaterEqual(place.get("region", {"startLine": 1})["startLine"], 1)
        return run

    def junit_suite(self) -> ElementTree.Element:
        (suite,) = ElementTree.fromstring(self.read("out.junit"))
        counted = {"tests": "testcase", "failures": "failure", "errors": "error"}
        for total, tag in (counted | {"skipped": "skipped"}).items():
            self.assertEqual(suite.get(total), str(len(list(suite.iter(tag)))))
        return suite

    def on_terminal(self, *words: str, **variables: str) -> str:
        terminal, other_end = pty.openpty()
        with subprocess.Popen([RACECHECK, *words], stdout=other_end, env=variables):
            os.close(other_end)
            return drain(terminal)

    def test_every_format_tells_the_same_story_of_the_corpus(self) -> None:
        for case in valid_cases():
            with self.subTest(case.name):
                if self.launch(*ALSO, case).returncode == 2:
                    continue
                report = json.loads(self.read("out.json"))
                alerts: dict[str, tuple[str, str]] = {}
                for each in report["findings"]:
                    alerts.setdefault(each["hazard"], (each["kind"], each["fingerprint"]))
                expected = list(alerts.values())
                incomplete = bool(report["not_checked"])
                run = self.sarif_run()
                self.assertEqual(
                    [
                        (r["ruleId"], r["partialFingerprints"]["racecheck/v1"])
                        for r in run["results"]
                    ],
                    expected + [("incomplete", "incomplete")] * incomplete,
                )
                self.assertEqual(run["properties"]["verdict"], report["verdict"])
                suite = self.junit_suite()
                self.assertEqual(suite.get("failures"), str(report["summary"]["errors"]))
                self.assertEqual(suite.get("errors"), str(int(incomplete)))
                self.assertEqual("not checked: " in self.read("out.text"), incomplete)
                self.assertIn(f"<title>{report['verdict']}: ", self.read("out.html"))

    def test_a_format_is_the_same_bytes_however_it_is_asked_for(self) -> None:
        self.output(*ALSO, ENGINE, status=1)
        for each in FORMATS:
            alone = self.output(f"--format={each}", ENGINE, status=1)
            self.assertEqual(alone, self.read(f"out.{each}"))
        self.refuses("--also takes text|json", "--also=report.html", ENGINE)
        self.refuses("two outputs would go to standard output", "--also=json:-", ENGINE)

    def test_accepted_findings_are_marked(self) -> None:
        known = (TESTDATA / "version_1.baseline").read_text().splitlines(keepends=True)
        self.write("known", "".join(line for line in known if "unrecorded-event" not in line))
        self.output(*ALSO, *TRIAGED, "--fail-on=warning", ENGINE, status=1)
        # GitHub does not honour SARIF's `suppressions`, and would open an alert for each:
        # https://github.com/github/codeql-action/issues/1230
        results = [(r["ruleId"], r["baselineState"]) for r in self.sarif_run()["results"]]
        self.assertEqual(results, [("unrecorded-event", "new")])
        reason = "it is the vendor's debug code"
        suite = self.junit_suite()
        self.assertEqual((suite.get("failures"), suite.get("skipped")), ("1", "4"))
        skips = {each.get("message") for each in suite.iter("skipped")}
        self.assertLessEqual({"in the baseline", f"suppressed, because {reason}"}, skips)

    def test_findings_that_start_at_one_line_stay_apart_on_github(self) -> None:
        # Of `partialFingerprints`, code scanning reads only `primaryLocationLineHash`:
        # docs.github.com, "SARIF support for code scanning", the `result` object.
        access = "access { mode: %s size: 4 }"
        text = 'site { id: 1 name: "fill" frame { file: "a.cc" line: 1 } }'
        text += f"op {{ site: 1 {access % 'WRITE'} }}"
        text += "".join(f'op {{ name: "{name}" {access % "READ"} }}' for name in "xy")

        def hashes(trace: str) -> set[str]:
            self.output(*ALSO, self.write("trace", trace), status=1)
            results = self.sarif_run()["results"]
            return {result["partialFingerprints"]["primaryLocationLineHash"] for result in results}

        self.assertEqual(len(hashes(text)), 2)
        self.assertEqual(hashes(text), hashes(text.replace("line: 1", "line: 9")))

    def test_sarif_points_at_both_ops(self) -> None:
        self.output(*ALSO, ENGINE, status=1)
        places = [
            (place["artifactLocation"]["uri"], place["region"]["startLine"])
            for result in self.sarif_run()["results"]
            for related in result.get("relatedLocations", [])
            for place in [related["physicalLocation"]]
        ]
        expected = {("src/sample.cc", 30), ("vendor/debug%20tools/dump.cc", 40)}
        self.assertLessEqual(expected, set(places))

    def test_names_stay_text(self) -> None:
        self.output(*ALSO, HOSTILE, status=1)
        self.output("--write-baseline=out.baseline", HOSTILE, status=0)
        self.output("--baseline=out.baseline", HOSTILE, status=0)
        self.output("export", "--output=out.export", HOSTILE, status=0)
        for each in [*FORMATS, "baseline", "export"]:
            text = (self.folder / f"out.{each}").read_bytes().decode()
            hidden = {c for c in text if unicodedata.category(c) in {"Cc", "Cf", "Cn"}}
            self.assertEqual(hidden, {"\n"}, each)
            self.assertIn(" é", text)
        ops = json.loads(self.read("out.json"))["findings"][0]["ops"]
        self.assertEqual(ops[1]["name"], "\u202e\U000e0001[x](y){0}\x7f é")
        self.assertIn("</script><!--<b>", next(self.junit_suite().iter("failure")).text or "")
        self.assertIn("[x] (y){{0}}", self.sarif_run()["results"][0]["message"]["text"])
        self.assertEqual(self.read("out.html").count("</script"), 2)
        self.assertNotRegex(self.read("out.html"), "<!--|<img|<b>")

    def test_colour(self) -> None:
        trace = str(CORPUS / "diamond.bad.txtpb")
        for words in [[trace], ["why", trace, "b", "c"]]:
            plain = self.output(*words)
            coloured = self.on_terminal(*words)
            self.assertIn("\x1b[1;31m", coloured)
            self.assertEqual(re.sub("\x1b\\[[0-9;]+m", "", coloured), plain)
            self.assertEqual(self.output(*words, "--color=always"), coloured)
            self.assertEqual(self.on_terminal(*words, NO_COLOR=""), coloured)
            self.assertEqual(self.on_terminal(*words, NO_COLOR="1"), plain)
            self.assertEqual(self.on_terminal(*words, TERM="dumb"), plain)
            self.assertEqual(self.on_terminal(*words, "--color=never"), plain)

    def test_a_long_run_shows_progress_and_wipes_it(self) -> None:
        terminal, other_end = pty.openpty()
        pipe = subprocess.PIPE
        with subprocess.Popen([RACECHECK, "-"], stdin=pipe, stdout=pipe, stderr=other_end) as run:
            os.close(other_end)
            assert run.stdin is not None
            deadline = time.monotonic() + 30
            while time.monotonic() < deadline and not select.select([terminal], [], [], 0.1)[0]:
                run.stdin.write(b'op { name: "step" }\n' * 1000)
                run.stdin.flush()
            self.assertRegex(run.communicate()[0], b"^clean: ")
        self.assertRegex(drain(terminal), r"^(\rracecheck: read [\d,]+ ops *)+\r +\r$")


if __name__ == "__main__":
    run_tests(FormatsTest)
