#!/usr/bin/env python3
"""Fingerprints, baselines and suppressions."""

import re
from typing import Any

from harness import CORPUS, ENGINE, TESTDATA, Case, run_tests

SUPPRESSIONS = TESTDATA / "version_1.suppressions"
BASELINE = TESTDATA / "version_1.baseline"
UPLOAD = 'name: "upload" frame { function: "void engine::Load(int)" file: "src/load.cc" line: 10 }'


def names(findings: list[Any]) -> set[str]:
    return {"+".join(sorted(op["name"] for op in finding["ops"])) for finding in findings}


class TriageTest(Case):
    def edited(self, *changes: tuple[str, str], more: str = "") -> str:
        text = ENGINE.read_text()
        for old, new in changes:
            self.assertIn(old, text)
            text = text.replace(old, new)
        return self.write("edited.txtpb", text + more)

    def rules(self, *lines: str) -> str:
        text = "".join(f"{line}\n" for line in ["racecheck suppressions 1", *lines])
        return "--suppressions=" + self.write("rules", text)

    def test_a_version_1_baseline_opens_and_can_be_written_anew(self) -> None:
        report = self.report(f"--baseline={BASELINE}", ENGINE, status=0)
        self.assertEqual((report["findings"], report["fixes"]), ([], []))
        self.assertEqual((report["summary"]["baselined"], report["baseline"]["unused"]), (5, []))
        text = self.output("--write-baseline=known", ENGINE, status=0)
        self.assertIn("wrote 5 findings to the baseline known", text)
        self.output("--baseline=known", ENGINE, status=0)

    def test_accepting_a_possible_finding_does_not_accept_it_once_certain(self) -> None:
        possible = CORPUS / "observed_hand_off.txtpb"
        certain = CORPUS / "observed_without_device_wait.txtpb"
        self.report(possible, status=3)
        self.output("--write-baseline=known", possible, status=0)
        for flag in ("--baseline=known", self.rules("possible read-write fill use because a flag")):
            self.report(flag, possible, status=0)
            self.report(flag, certain, status=1)

    def test_a_finding_with_no_site_hides_no_other(self) -> None:
        def steps(skipped: int, first: int) -> str:
            ops = (
                f"op {{ queue: 1 step: {step} layer: {layer} }}"
                for step in range(first, 2 * first)
                for layer in range(skipped)
            )
            return "queue { id: 1 } layer_plan { layer_count: 3 stage { end: 3 } }" + "".join(ops)

        def race(buffer: str) -> str:
            write = "op { access { mode: WRITE buffer: 1 size: 1 } }"
            return f'buffer {{ id: 1 name: "{buffer}" size: 1 }} {write} {write}'

        for known, same, other in (
            (steps(2, 1), steps(2, 7), steps(1, 1)),
            (race("a"), race("a"), race("b")),
        ):
            self.output("--write-baseline=known", self.write("known.txtpb", known), status=0)
            self.output("--baseline=known", self.write("same.txtpb", same), status=0)
            self.output("--baseline=known", self.write("other.txtpb", other), status=1)

    def test_a_fingerprint_survives(self) -> None:
        first, second = [line for line in ENGINE.read_text().splitlines() if "op {" in line][:2]
        changes = {
            "lines": [("line: ", "line: 7")],
            "checkout": [('file: "', 'file: "/home/ci/build 7/')],
            "ids": [("site { id: ", "site { id: 1"), ("op { site: ", "op { site: 1")],
            "addresses": [('"weights"', '"block 7" address: 65536'), ("1056", "1060")],
            "signature": [("void engine::Load(int)", "bool engine::Load<T>(T&) [with T = long]")],
            "gcc's lambda": [("Load(int)", "Load(int)::<lambda(const char*)>")],
            "clang's lambda": [("Load(int)", "Load(int)::(lambda at /a.cc:3)::operator()() const")],
            "schedule": [(f"{first}\n{second}", f"{second}\n{first}")],
        }
        self.output("--write-baseline=known", ENGINE, status=0)
        for name, change in changes.items():
            for baseline in (BASELINE, "known"):
                with self.subTest(name, baseline=baseline):
                    self.output(f"--baseline={baseline}", self.edited(*change), status=0)

    def test_another_site_is_new(self) -> None:
        for change in [('"upload"', '"prefetch"'), ("::Load", "::Reload"), ("load.cc", "kv.cc")]:
            with self.subTest(change):
                report = self.report(f"--baseline={BASELINE}", self.edited(change), status=1)
                self.assertEqual(len(report["findings"]), 1)
                self.assertRegex(report["baseline"]["unused"][0], "read-write `gemm`.*`upload`")

    def test_a_twin_on_another_line_is_new(self) -> None:
        trace = self.edited(
            more=f"site {{ id: 9 {UPLOAD.replace('10', '3')} }}\n"
            "op { site: 9 queue: 1 access { mode: WRITE buffer: 1 offset: 1056 size: 1 } }\n"
        )
        report = self.report(f"--baseline={BASELINE}", trace, status=1)
        (new,) = report["findings"]
        self.assertIn(3, [op["frames"][0]["line"] for op in new["ops"]])
        self.assertEqual(len({each["fingerprint"] for each in [new, *report["accepted"]]}), 6)
        self.output("--write-baseline=known", trace, status=0)
        self.output("--baseline=known", trace, status=0)
        # Files that share an entry do not make room for a twin.
        self.write("twice", BASELINE.read_text() * 2)
        self.output("--baseline=twice", f"--baseline={BASELINE}", trace, status=1)

    def test_a_warning_that_becomes_an_error_is_new(self) -> None:
        doubtful = self.edited(("WRITE buffer: 1", "WRITE approximate: true buffer: 1"))
        self.output(f"--baseline={BASELINE}", "--fail-on=warning", doubtful, status=0)
        self.output("--write-baseline=known", doubtful, status=0)
        (new,) = self.report("--baseline=known", ENGINE, status=1)["findings"]
        self.assertIn("the baseline has it only as a warning", new["details"])

    def test_version_1_suppressions_open(self) -> None:
        report = self.report(f"--suppressions={SUPPRESSIONS}", ENGINE, status=1)
        self.assertEqual(names(report["findings"]), {"gemm+upload", "wait_for_nothing"})
        self.assertEqual([rule["hits"] for rule in report["suppressions"]], [1, 1, 1])
        summary = report["summary"]
        self.assertEqual((summary["errors"], summary["warnings"], summary["suppressed"]), (1, 1, 3))
        ends = [(fix["after"]["name"], fix["before"]["name"]) for fix in report["fixes"]]
        self.assertEqual(ends, [("upload", "gemm")])

    def test_what_a_rule_matches(self) -> None:
        cases = {
            "read-write": {"gemm+upload", "read logits+sample", "count_step+poll_steps"},
            "read-write upload gemm": {"gemm+upload"},
            "read-write gemm upload": {"gemm+upload"},
            "read-write gemm gemm": set(),
            "read-write gem": set(),
            "write-write gemm": set(),
            '* "read logits"': {"read logits+sample"},
            '* file=".*/debug tools/.*"': {"read logits+sample"},
            "* function=main": {"gemm+upload"},
            "* vendor_sort": set(),
            "unchecked vendor_.*": {"vendor_sort"},
        }
        for rule, expected in cases.items():
            with self.subTest(rule):
                report = self.report(self.rules(f"{rule} because so"), ENGINE)
                self.assertEqual(names(report["accepted"]), expected)

    def test_hits_and_unused_rules_are_said(self) -> None:
        rules = self.rules("read-write because it is old", "deadlock x because it hung")
        text = self.output(rules, ENGINE, status=3)
        self.assertIn("suppressed: 3 findings by rules:2, because it is old\n", text)
        self.assertIn("unused suppression: rules:3: deadlock x\n", text)
        self.assertRegex(text, r"\nincomplete: 0 errors, 2 warnings .*; 3 suppressed\n$")

    def test_only_accepting_unchecked_itself_completes_a_check(self) -> None:
        rules = self.rules("* .* because so", "unchecked because so")
        self.assertIn("could not be checked", self.output(rules, ENGINE, status=0))
        for case in ["cut_trace_with_race.txtpb", "dependency_cycle.txtpb"]:
            self.output(rules, CORPUS / case, status=3)
            self.output("--write-baseline=known", CORPUS / case, status=3)

    def test_a_written_baseline_leaves_out_what_is_suppressed(self) -> None:
        self.output(f"--suppressions={SUPPRESSIONS}", "--write-baseline=known", ENGINE, status=0)
        self.assertEqual(len(re.findall(r"(?m)^\w{16} ", self.read("known"))), 2)

    def test_files_as_people_save_them(self) -> None:
        for flag, sample in [("--suppressions=f", SUPPRESSIONS), ("--baseline=f", BASELINE)]:
            text = sample.read_text()
            self.write("f", text)
            expected = self.output(flag, ENGINE)
            for variant in [
                "\ufeff" + text,
                text.replace("\n", "\r\n"),
                text.replace("\n", "\r"),
                text.replace("\n", " \t\n  ").rstrip(),
                text.replace(" ", "\u00a0"),
                text + "\n\n",
            ]:
                self.write("f", variant)
                self.assertEqual(self.output(flag, ENGINE), expected)
            for encoding in ["utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-be"]:
                self.write("f", text.encode(encoding))
                self.assertEqual(self.output(flag, ENGINE), expected)
            self.write("f", ("#\n#\ud800\n" + text).encode("utf-16", "surrogatepass"))
            self.refuses("f:2: the text is not valid UTF-16", flag, ENGINE)

    def test_a_baseline_saved_as_utf_16_can_be_written_anew(self) -> None:
        self.write("known", BASELINE.read_text().encode("utf-16"))
        self.output("--write-baseline=known", ENGINE, status=0)
        self.assertTrue(self.read("known").startswith("racecheck baseline 2"))

    def test_bad_files_are_refused_by_line(self) -> None:
        for line, cause in {
            "read-write a b": "a suppression needs a kind and a reason",
            "read-write a because ": "a suppression needs a kind and a reason",
            "race a because so": "`race` is not a kind",
            "read-write *a because so": "`*a` is not an RE2 pattern",
            "read-write a b c because so": "a suppression has at most two patterns",
            'read-write "a because so': "a quote is not closed",
            "read-write \u201ca b\u201d because so": "a pattern has a curly quote",
            "* because so": "* needs a pattern",
            "racecheck suppressions 2": "it has version 2",
        }.items():
            with self.subTest(line):
                self.refuses(f"rules:2: {cause}", self.rules(line), ENGINE)
        self.refuses(":1: a baseline file begins with", f"--baseline={SUPPRESSIONS}", ENGINE)
        self.refuses("absent: No such file", "--baseline=absent", ENGINE)
        self.refuses(".: Is a directory", "--suppressions=.", ENGINE)
        for entry, cause in {
            b"<<<<<<< HEAD": "it has a merge conflict",
            b"\x1b[31m12345": "it has a terminal's colour codes",
            b"12345 error": "expected a fingerprint",
            b"caf\xe9": "the text is not UTF-8",
        }.items():
            self.write("known", b"racecheck baseline 1\n" + entry)
            self.refuses(f"known:2: {cause}", "--baseline=known", ENGINE)

    def test_no_flag_overwrites_another_file(self) -> None:
        rules = self.rules("deadlock because so")
        before = self.read("rules")
        self.refuses("is not a baseline", "--write-baseline=rules", ENGINE)
        self.refuses("would replace --suppressions", rules, "--output=./rules", ENGINE)
        self.refuses("two outputs", "--write-baseline=x", "--also=json:x", ENGINE)
        self.refuses("would replace the input", "--also=html:edited.txtpb", self.edited())
        self.assertEqual(self.read("rules"), before)


if __name__ == "__main__":
    run_tests(TriageTest)
