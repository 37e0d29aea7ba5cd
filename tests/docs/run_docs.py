#!/usr/bin/env python3
"""Runs the code blocks of Markdown pages, and follows their links. docs/building.md has the rules.

It prints each failure and each block that is marked as not run, and then a count.
"""

from __future__ import annotations

import argparse
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import uuid
from collections import Counter
from pathlib import Path

from page import Block, parse

MARKERS = {"setup", "file", "from", "tested-by", "output", "exit", "not-run"}
# The folders of the repository that commands may name.
COPIED = ["examples", "tests/corpus/traces", "trace/testdata", "trace/import/testdata"]
ELISION = re.compile(r"(//|#)? ?\.\.\.")
# A page that forgets its `not-run` must not change the machine or reach the network.
INSTALLER = re.compile(r"\b(sudo|apt|apt-get|pip3?|conda|micromamba|curl|wget|git clone) ")
# The scripts of a GitHub or GitLab job.
JOB_SCRIPT = re.compile(r"^( *)(?:run|script): \|\n((?:\1 .*\n)+)", re.MULTILINE)
TIMEOUT_SECONDS = 300
EXIT_CLEAN = 0
MPIRUN_ANYWHERE = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    "OMPI_MCA_plm": "isolated",
}


class SampleError(Exception):
    """A block does not do what its page says."""


def expect_output(command: str, expected: list[str], output: str) -> None:
    pattern = "".join(
        r"(?:.*\n)*?"
        if line.strip() == "..."
        else ".*".join(map(re.escape, line.rstrip().split("..."))) + r"\n"
        for line in "\n".join(expected).strip("\n").splitlines()
    )
    # Whether a finding is told before the report depends on the machine's speed.
    output = re.sub(r"(?m)^racecheck: so far: .*\n", "", output)
    lines = "".join(line.rstrip() + "\n" for line in output.strip("\n").splitlines())
    if not re.fullmatch(pattern, lines):
        raise SampleError(f"`{command}` printed:\n{output}")


def split_console(text: str) -> list[tuple[str, list[str]]]:
    """Each command, with the lines that it should print."""
    steps: list[tuple[str, list[str]]] = []
    for line in text.splitlines():
        if steps and steps[-1][0].endswith("\\"):
            steps[-1] = (f"{steps[-1][0]}\n{line}", [])
        elif line.startswith("$ "):
            steps.append((line[2:], []))
        elif steps:
            steps[-1][1].append(line)
        else:
            raise SampleError("a console block must start with `$ `")
    return steps


def expect_excerpt(text: str, source: Path) -> None:
    """The pieces between elisions are runs of the file's lines, in order."""
    lines = [line.strip() for line in source.read_text(encoding="utf-8").splitlines()]
    pieces: list[list[str]] = [[]]
    for line in map(str.strip, text.splitlines()):
        if ELISION.fullmatch(line):
            pieces.append([])
        else:
            pieces[-1].append(line)
    start = 0
    for piece in pieces:
        places = [i for i in range(start, len(lines) + 1) if lines[i : i + len(piece)] == piece]
        if not places:
            odd = next((line for line in piece if line not in lines), piece[0])
            raise SampleError(f"it is no excerpt of {source.name}, near: {odd}")
        start = places[0] + len(piece)


def describe(severity: str, kind: str, *names: str) -> str:
    return " ".join([severity, kind, *([] if kind == "deadlock" else sorted(names))])


class Folder:
    """Where the blocks of one page run, in turn."""

    def __init__(self, path: Path, root: Path, bins: list[Path]) -> None:
        self.path = path
        self.root = root
        search = os.pathsep.join([*(str(folder.resolve()) for folder in bins), os.environ["PATH"]])
        self.environment = {"PATH": search, "HOME": str(path), "LANG": "C.UTF-8", **MPIRUN_ANYWHERE}
        for name in COPIED:
            if (root / name).is_dir():
                shutil.copytree(root / name, path / name)
        if engine := shutil.which("my-engine", path=search):
            (path / "my-engine").symlink_to(engine)

    def shell(self, script: str, stdin: str = "") -> subprocess.CompletedProcess[str]:
        if installer := INSTALLER.search(script):
            raise SampleError(f"it runs {installer[1]}; mark it `not-run`")
        return subprocess.run(
            ["bash", "-c", script],
            cwd=self.path,
            env=self.environment,
            input=stdin,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
            timeout=TIMEOUT_SECONDS,
            check=False,
        )

    def run_console(self, text: str) -> None:
        steps = split_console(text)
        # One shell runs them all. A mark ends each one's output, and `$?` survives that.
        mark = uuid.uuid4().hex
        end = f"end() {{ local status=$?; printf {mark}; return $status; }}\n"
        outputs = self.shell(end + "".join(f"{c}\nend\n" for c, _ in steps)).stdout.split(mark)
        if len(outputs) != len(steps) + 1:
            raise SampleError(f"the shell ended early:\n{outputs[-1]}")
        for (command, expected), output in zip(steps, outputs[:-1], strict=True):
            expect_output(command, expected, output)

    def run_script(self, text: str, status: int) -> None:
        run = self.shell(f"set -e\n{text}")
        if run.returncode != status:
            raise SampleError(f"it exited with {run.returncode}, not {status}:\n{run.stdout}")

    def check_trace(self, text: str) -> None:
        def directives(key: str) -> list[list[str]]:
            return [line.split() for line in re.findall(rf"^# {key}:(.*)", text, re.MULTILINE)]

        flags = [flag for line in directives("flags") for flag in line]
        run = self.shell(shlex.join(["racecheck", "--format=json", *flags, "-"]), stdin=text)
        expected = {describe(*words) for words in directives("expect")}
        exits = [int(words[0]) for words in directives("exit")]
        if not exits and not expected:
            exits = [EXIT_CLEAN]
        if exits and run.returncode not in exits:
            raise SampleError(f"racecheck exited with {run.returncode}:\n{run.stdout}")
        if not run.stdout.startswith("{"):
            if expected:
                raise SampleError(run.stdout)
            return
        found = {
            describe(finding["severity"], finding["kind"], *(op["name"] for op in finding["ops"]))
            for finding in json.loads(run.stdout)["findings"]
        }
        if found != expected:
            raise SampleError(f"racecheck found {sorted(found)}, not {sorted(expected)}")

    def run(self, block: Block) -> str:
        """Returns "passed" or "skipped"."""
        markers = block.markers
        if unknown := markers.keys() - MARKERS:
            raise SampleError(f"there is no marker `{min(unknown)}`")
        if not block.text.strip():
            raise SampleError("the block is empty")
        if "file" in markers:
            saved = self.path / markers["file"]
            saved.parent.mkdir(parents=True, exist_ok=True)
            saved.write_text(block.text, encoding="utf-8")
        if "not-run" in markers:
            return "skipped"
        if "setup" in markers:
            self.run_script(markers["setup"], 0)
        if "from" in markers:
            expect_excerpt(block.text, self.root / markers["from"])
        elif "tested-by" in markers:
            test = (self.root / markers["tested-by"]).read_text(encoding="utf-8")
            for line in map(str.strip, block.text.splitlines()):
                if line not in test:
                    raise SampleError(f"{markers['tested-by']} lacks: {line}")
        elif "output" in markers:
            command = markers["output"]
            expect_output(command, block.text.splitlines(), self.shell(command).stdout)
        elif block.language == "console":
            self.run_console(block.text)
        elif block.language == "sh":
            self.run_script(block.text, int(markers.get("exit", 0)))
        elif block.language == "textproto":
            self.check_trace(block.text)
        elif block.language == "yaml" and (scripts := JOB_SCRIPT.findall(block.text)):
            for _, script in scripts:
                self.run_script(script, 0)
        elif "file" not in markers:
            raise SampleError("nothing tests this block; give it a marker")
        return "passed"


def is_broken(link: str, path: Path) -> bool:
    if re.match("[a-z]+:", link):
        return False
    name, _, anchor = link.partition("#")
    target = path.parent / name if name else path
    if not anchor or target.suffix != ".md" or not target.exists():
        return not target.exists()
    return anchor not in parse(target.read_text(encoding="utf-8")).anchors


def run_page(path: Path, root: Path, bins: list[Path]) -> Counter[str]:
    page = parse(path.read_text(encoding="utf-8"))
    faults = page.faults + [
        (line, f"the link to {link} is broken")
        for line, link in page.links
        if is_broken(link, path)
    ]
    counts: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Folder(Path(scratch), root, bins)
        for block in page.blocks:
            try:
                outcome = folder.run(block)
            except (SampleError, OSError, ValueError, subprocess.TimeoutExpired) as error:
                faults.append((block.line, str(error)))
                continue
            counts[outcome] += 1
            if outcome == "skipped":
                print(f"{path}:{block.line}: not run: {block.markers['not-run']}")
    for line, fault in sorted(faults):
        print(f"{path}:{line}: FAILED: {fault}")
    return counts + Counter(failed=len(faults))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bin", type=Path, action="append", default=[], help="a folder for PATH")
    parser.add_argument("--root", type=Path, default=Path(__file__).resolve().parents[2])
    parser.add_argument("pages", type=Path, nargs="+")
    arguments = parser.parse_args()

    counts: Counter[str] = Counter()
    for path in arguments.pages:
        counts += run_page(path, arguments.root, arguments.bin)
    print(f"{counts['passed']} passed, {counts['failed']} failed, {counts['skipped']} skipped")
    return 1 if counts["failed"] else 0


if __name__ == "__main__":
    sys.exit(main())
