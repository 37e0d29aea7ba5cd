#!/usr/bin/env python3
"""Checks llama-bench on virtual devices. tools/check_llama_cpp prepares its arguments."""

import argparse
import json
import os
import struct
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

BENCH_FLAGS = "-p 128 -ub 32 -n 4 -r 1 -t 1 -ngl 99 -sm layer -o json"
RACES = ("read-write", "write-write")
# capture/log/format.h.
UNFINISHED, UNMODELLED, LAUNCH, EVENT_WAIT = 0, 6, 29, 34
FILE_HEADER_BYTES, RECORD_HEADER = 16, struct.Struct("<IH18xH6x")

Finding = dict[str, Any]


def require(condition: bool, complaint: str) -> None:
    if not condition:
        sys.exit(f"check_llama_bench: {complaint}")


def records(log: bytes) -> Iterator[tuple[int, int, int]]:
    """The offset, type and device of each."""
    offset = FILE_HEADER_BYTES
    while offset + RECORD_HEADER.size <= len(log):
        size, kind, device = RECORD_HEADER.unpack_from(log, offset)
        if size:
            yield offset, kind, device
        offset += max(8, (size + 7) // 8 * 8)


def log_in(folder: Path) -> Path:
    return max(folder.glob("*.rclog"), key=lambda log: log.stat().st_size)


def check(racecheck: str, flags: list[str], settings: dict[str, str]) -> tuple[list[Finding], str]:
    """The findings, and what the program printed."""
    with tempfile.TemporaryDirectory() as scratch:
        report = Path(scratch) / "report.json"
        command = [racecheck, "run", "--format=json", f"--output={report}", *flags]
        result = subprocess.run(
            command, env=os.environ | settings, capture_output=True, text=True, check=False
        )
        require(result.returncode in (0, 1, 3), f"racecheck failed:\n{result.stderr}")
        return json.loads(report.read_text()).get("findings", []), result.stdout


def bench(arguments: argparse.Namespace, devices: int, reuse: bool, logs: Path) -> list[Finding]:
    flags = ["--virtual", f"--devices={devices}", f"--keep-logs={logs}", "--", arguments.bench]
    settings = {} if reuse else {"LLAMA_GRAPH_REUSE_DISABLE": "1"}
    findings, output = check(
        arguments.racecheck, [*flags, "-m", arguments.model, *BENCH_FLAGS.split()], settings
    )
    require(output.count('"avg_ts"') == 2, f"llama-bench did not finish on {devices} devices")
    logged = list(records(log_in(logs).read_bytes()))
    require(all(kind != UNMODELLED for _, kind, _ in logged), "a call was not modelled")
    launches = [device for _, kind, device in logged if kind == LAUNCH]
    require(len(set(launches)) == devices, "the layers were not split over all the devices")
    reusing = "with" if reuse else "without"
    print(f"{devices} devices, {reusing} graph reuse: {len(launches)} launches, all calls modelled")
    show(findings)
    return findings


def show(findings: list[Finding]) -> None:
    for finding in findings:
        names = " and ".join(op["name"].split("<")[0] for op in finding["ops"])
        print(f"  {finding['severity']} {finding['kind']}, {finding['count']} times: {names}")
    sys.stdout.flush()


def errors(findings: list[Finding]) -> list[Finding]:
    return [finding for finding in findings if finding["severity"] == "error"]


def is_peer_copy_race(finding: Finding) -> bool:
    return finding["kind"] in RACES and any(
        op["name"] == "cudaMemcpyPeerAsync" for op in finding["ops"]
    )


def remove_wait(log: Path, number: int) -> None:
    """A reader skips a record whose type says that it is unfinished."""
    content = bytearray(log.read_bytes())
    waits = [offset for offset, kind, _ in records(bytes(content)) if kind == EVENT_WAIT]
    struct.pack_into("<H", content, waits[number] + 4, UNFINISHED)
    log.write_bytes(content)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("racecheck", "bench", "model"):
        parser.add_argument(name)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for devices in (1, 2, 4):
            found = errors(bench(arguments, devices, True, Path(scratch) / str(devices)))
            require(all(map(is_peer_copy_race, found)), "an error is not the known hazard")
            require(bool(found) == (devices > 1), "the known hazard was missed")

        logs = Path(scratch) / "no-reuse"
        require(not errors(bench(arguments, 2, False, logs)), "errors remain without graph reuse")
        # The first two waits are for events that were never recorded.
        remove_wait(log_in(logs), 2)
        found = errors(check(arguments.racecheck, [f"--replay={logs}"], {})[0])
        print("The same log, without the second device's wait for its first input:")
        show(found)
        require(any(map(is_peer_copy_race, found)), "removing a wait gave no finding")
    print("All as expected.")


if __name__ == "__main__":
    main()
