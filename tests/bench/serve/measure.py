#!/usr/bin/env python3
"""Measures `racecheck run` on the loops of serve.cu. docs/performance.md has the results."""

import argparse
import os
import re
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

MIB = 1 << 20


@dataclass
class Usage:
    cpu_seconds: float = 0  # Of racecheck and the program.
    program_seconds: float = 0
    memory: float = 0  # The peak of racecheck's own, in MiB.
    disk: float = 0


class Bench:
    def __init__(self, arguments: argparse.Namespace, folder: Path) -> None:
        self.arguments = arguments
        self.scratch = folder / "scratch"
        self.scratch.mkdir()
        self.serve = str(folder / "serve")
        source = Path(__file__).with_name("serve.cu")
        flags = ["-g", "-arch=sm_90", "-cudart", "shared", "-lnccl"]
        subprocess.run(["nvcc", *flags, source, "-o", self.serve], check=True)

    def sample(self, pid: int, usage: Usage) -> None:
        try:
            peak = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
            files = [file.stat().st_size for file in self.scratch.rglob("*")]
        except FileNotFoundError:
            return
        usage.memory = max(usage.memory, int(peak[1]) / 1024 if peak else 0)
        usage.disk = max(usage.disk, sum(files) / MIB)

    def run_once(self, command: list[str]) -> Usage:
        usage = Usage()
        with tempfile.TemporaryFile("w+") as output:
            environment = os.environ | {"TMPDIR": str(self.scratch)}
            pid = subprocess.Popen(command, stdout=output, stderr=output, env=environment).pid
            while (ended := os.wait4(pid, os.WNOHANG))[0] == 0:
                self.sample(pid, usage)
                time.sleep(0.05)
            output.seek(0)
            said = output.read()
        program = re.search(r"program: (\S+) s", said)
        is_clean = os.waitstatus_to_exitcode(ended[1]) == 0
        if program is None or is_clean == any(word.endswith("-racy") for word in command):
            raise SystemExit(f"{command} printed:\n{said}")
        usage.cpu_seconds = ended[2].ru_utime + ended[2].ru_stime
        usage.program_seconds = float(program[1])
        return usage

    def run(self, *words: object, flag: str = "--watch-host=on", released: bool = False) -> Usage:
        start = [self.arguments.racecheck, "run", "--execute=never"]
        if released:
            start = [self.arguments.released, "run"]
        command = [*start, "--virtual", "--devices=8", flag, "--", self.serve, *map(str, words)]
        runs = [self.run_once(command) for _ in range(self.arguments.runs)]
        return min(runs, key=lambda usage: usage.cpu_seconds)

    def speed(self) -> None:
        for mode in ("flat", "paged"):
            now, then = self.run(mode, 10**6), self.run(mode, 10**6, released=True)
            print(
                f"{mode}: {now.cpu_seconds / then.cpu_seconds:.2f} of the released CPU time (aim "
                f"0.33); the program alone takes {now.program_seconds / then.cpu_seconds:.2f}"
            )

    def watch(self) -> None:
        words = ("logits", 40_000, 16 << 10)
        watched, unwatched = self.run(*words), self.run(*words, flag="--watch-host=off")
        print(f"logits: {watched.cpu_seconds / unwatched.cpu_seconds:.1f} times unwatched (aim 2)")

    def scale(self) -> None:
        usage = subprocess.run([self.serve], capture_output=True, text=True, check=False).stderr
        for mode in usage.split("is:")[1].split():
            small, large = (self.run(mode, self.arguments.launches * times) for times in (1, 10))
            ratio = large.cpu_seconds / small.cpu_seconds
            print(f"{mode}: {ratio:.1f} times at ten times the size (aim 13)")

    def long(self) -> None:
        for launches in (self.arguments.long // 10, self.arguments.long):
            for mode in ("flat", "paged"):
                usage = self.run(mode, launches)
                print(
                    f"{mode}, {launches:,} launches: {usage.memory:.0f} MiB of memory (aim 128), "
                    f"{usage.disk:.0f} MiB of disk (aim 1,024)"
                )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("racecheck")
    parser.add_argument("released", help="a racecheck of commit 9f50b75")
    parser.add_argument("rows", nargs="+", choices=("speed", "watch", "scale", "long"))
    parser.add_argument("--runs", type=int, default=1)
    parser.add_argument("--launches", type=int, default=40_000, help="the smaller size of `scale`")
    parser.add_argument("--long", type=int, default=10**8, help="the larger size of `long`")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(arguments, Path(folder))
        for row in arguments.rows:
            getattr(bench, row)()


if __name__ == "__main__":
    main()
