#!/usr/bin/env python3
"""The HTML page, as headless Chromium shows it."""

import html
import json
import re
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from harness import CORPUS, ENGINE, HOSTILE, TESTDATA, Case, run_tests, valid_cases

CHROMIUM = next(filter(None, map(shutil.which, ["chromium", "chromium-browser"])), None)

# Shows each of a page's findings in turn, and gives what a reader would see of it.
PROBE = """
function probe(page, filter) {
  const all = (selector) => [...page.document.querySelectorAll(selector)];
  const texts = (selector) => all(selector).map((each) => each.textContent);
  const look = () => ({
    headline: texts("h2")[0],
    parties: texts(".party > text:not(.hidden)"),
    roles: texts(".role"),
    nodes: all(".node").length,
    race: all("rect.race").length,
    missing: all("g.missing").length,
    both: all("path.both").map((each) => each.getBBox()).map((b) => [b.width, b.height]),
    ground: all("path.ground").map((each) => each.getBBox()).map((b) => [b.width, b.height]),
    clipped: all("#page *:not(.scroll, nav, input, svg *)")
      .filter((each) => page.getComputedStyle(each).overflowX === "hidden")
      .filter((each) => each.scrollWidth > each.clientWidth + 1).length,
    overflowing: all(".node")
      .map((node) => ["text", "rect"].map((part) => node.querySelector(part).getBBox().width))
      .filter(([text, box]) => text > box).length,
    stages: all(".layers").length,
    broken: /NaN|undefined|Infinity|\\[object/.test(page.document.getElementById("page").innerHTML),
  });
  const script = page.document.createElement("script");
  script.text = "var shows = everything.map((each) => () => { chosen = each; showChosen(); })";
  page.document.head.append(script);
  const findings = page.shows.map((show) => (show(), look()));
  for (const input of all("input")) {
    input.value = filter;
    input.dispatchEvent(new page.Event("input"));
  }
  return {
    findings,
    verdict: texts(".verdict")[0],
    notChecked: texts(".callout.warn p"),
    listed: texts("nav a small"),
    elements: [...new Set(all("#page *").map((each) => each.localName))],
    requests: page.performance.getEntriesByType("resource").length,
  };
}
"""


class PageTest(Case):
    def setUp(self) -> None:
        if CHROMIUM is None:
            print("Skipped: Chromium is not installed.", file=sys.stderr)
            self.skipTest("Chromium is not installed")
        super().setUp()

    def show(self, *runs: Sequence[str | Path], typed: str = "") -> list[Any]:
        """What the page of each run shows. One browser loads them all, since it starts slowly."""
        pages = [self.output("--format=html", *words) for words in runs]
        data = json.dumps(pages).replace("<", "\\u003c")
        self.write(
            "all.html",
            f"""<!DOCTYPE html><meta charset="utf-8"><body><script>{PROBE}
            const seen = {data}.map((source) => {{
              const frame = document.body.appendChild(document.createElement("iframe"));
              frame.contentDocument.write(source);
              frame.contentDocument.close();
              try {{ return probe(frame.contentWindow, {json.dumps(typed)}); }}
              catch (error) {{ return String(error.stack); }}
              finally {{ frame.remove(); }}
            }});
            document.body.textContent = JSON.stringify(seen);
            </script>""",
        )
        flags = ["--headless", "--no-sandbox", "--disable-gpu", "--disable-dev-shm-usage"]
        flags += ["--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={self.folder}/profile"]
        dom = subprocess.run(
            [str(CHROMIUM), *flags, "--dump-dom", (self.folder / "all.html").as_uri()],
            env={"HOME": str(self.folder), "PATH": "/usr/bin:/bin"},
            capture_output=True,
            encoding="utf-8",
            check=True,
        ).stdout
        body = re.search("<body>(.*)</body>", dom, re.DOTALL)
        assert body is not None, dom
        seen: list[Any] = json.loads(html.unescape(body[1]))
        for words, page in zip(runs, seen, strict=True):
            self.assertIsInstance(page, dict, words)
        return seen

    def test_what_the_page_shows(self) -> None:
        filler = "op { queue: 1 }\nop { queue: 2 }\n" * 5000
        text = ENGINE.read_text().replace("op { site: 2", filler + "op { site: 2")
        engine, long, hostile, plans, cut = self.show(
            [f"--suppressions={TESTDATA}/version_1.suppressions", ENGINE],
            [self.write("long.txtpb", text + filler)],
            [HOSTILE],
            [CORPUS / "stage_does_not_wait.bad.txtpb"],
            [CORPUS / "cut_trace.bad.txtpb"],
            typed="stats.cc",
        )
        (race,) = (each for each in engine["findings"] if each["parties"] == ["upload", "gemm"])
        self.assertEqual((race["race"], race["missing"]), (1, 1))
        # The tiles share 8 of 32 rows, and 32 of 128 bytes in each.
        for shared, whole in zip(race["both"][0], race["ground"][0], strict=True):
            self.assertAlmostEqual(shared / whole, 1 / 4, places=3)
        self.assertEqual(sum("suppressed" in each["headline"] for each in engine["findings"]), 3)
        self.assertEqual(engine["listed"], ["count_step  ·  poll_steps"])

        self.assertLess(max(each["nodes"] for each in long["findings"]), 20)
        self.assertEqual(hostile["findings"][0]["parties"][0], "</script><!--<b>")
        self.assertFalse({"img", "script"} & set(hostile["elements"]))
        self.assertEqual(plans["findings"][0]["stages"], 2)
        self.assertEqual(cut["verdict"], "incomplete")
        self.assertIn("cut short", cut["notChecked"][0])

    def test_every_finding_of_the_corpus_draws(self) -> None:
        cases = [case for case in valid_cases() if self.launch(case).returncode in {1, 3}]
        for case, page in zip(cases, self.show(*([case] for case in cases)), strict=True):
            with self.subTest(case.name):
                self.assertEqual(page["requests"], 0)
                findings = self.report(case)["findings"]
                for finding, seen in zip(findings, page["findings"], strict=True):
                    self.assertFalse(seen["broken"])
                    if finding.get("inside_kernel"):  # Its threads have no queues to draw.
                        self.assertEqual(seen["roles"], [op["role"] for op in finding["ops"]])
                    elif finding["kind"] in {"read-write", "write-write"}:
                        self.assertEqual((len(seen["parties"]), seen["race"]), (2, 1))
                        self.assertEqual(len(seen["both"]), int("overlap" in finding))
                        self.assertEqual(seen["missing"], int(bool(finding["fixes"])))

    def test_no_name_is_clipped(self) -> None:
        name = "flash::attend<" + ", ".join(["cute::tuple<int>", "x" * 40] * 2) + ">"
        text = ENGINE.read_text().replace('"gemm"', f'"{name}"').replace('"copy"', f'"{name}"')
        (page,) = self.show([self.write("long.txtpb", text)])
        self.assertIn(["upload", name], [each["parties"] for each in page["findings"]])
        for each in page["findings"]:
            self.assertEqual((each["clipped"], each["overflowing"]), (0, 0))


if __name__ == "__main__":
    run_tests(PageTest)
