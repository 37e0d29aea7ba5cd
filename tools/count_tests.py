#!/usr/bin/env python3
"""Usage: count_tests.py EVENTS STATUS

Prints "N passed, N failed" for one `bazel test`, given its --build_event_json_file and its exit
status. A target that reports its cases counts as those; any other counts as one.
"""

import json
import sys
from collections import Counter
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlparse
from xml.etree import ElementTree


def outcome(case: ElementTree.Element) -> str:
    if case.find("failure") is not None or case.find("error") is not None:
        return "failed"
    if case.find("skipped") is not None or case.get("status") == "notrun":
        return "skipped"
    return "passed"


def count_run(result: dict[str, Any]) -> Counter[str]:
    counts: Counter[str] = Counter()
    for output in result.get("testActionOutput", []):
        if output["name"] == "test.xml":
            try:
                report = ElementTree.parse(Path(unquote(urlparse(output["uri"]).path)))
            except (OSError, ElementTree.ParseError):
                continue
            counts.update(map(outcome, report.iter("testcase")))
    # A crash or a leak fails the target without failing any case.
    if result.get("status") != "PASSED":
        counts["failed"] = max(counts["failed"], 1)
    return counts or Counter(passed=1)


def main() -> None:
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    counts: Counter[str] = Counter()
    for line in Path(sys.argv[1]).read_text(encoding="utf-8").splitlines():
        event = json.loads(line)
        if "testResult" in event:
            counts += count_run(event["testResult"])
    # So does a target that does not build.
    if int(sys.argv[2]) != 0:
        counts["failed"] = max(counts["failed"], 1)
    skipped = f", {counts['skipped']} skipped" if counts["skipped"] else ""
    print(f"{counts['passed']} passed, {counts['failed']} failed{skipped}")


if __name__ == "__main__":
    main()
