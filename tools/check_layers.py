#!/usr/bin/env python3
"""Holds the source tree against the table of folders in docs/architecture.md."""

import collections
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

MOST_FILES = 36
SOURCES = {".c", ".cc", ".cu", ".cuh", ".h", ".hip", ".py"}
EXCEPTION = ("trace", "racecheck/pypto/pypto.h")


def read_table() -> dict[str, set[str]]:
    """Returns the folders that each folder may include."""
    page = Path("docs/architecture.md").read_text()
    rows = re.findall(r"^\| `([a-z_/]+)` \|[^|\n]+\|([^|\n]*)\|$", page, re.MULTILINE)
    return {folder: {folder, "common", *re.findall(r"`(.+?)`", uses)} for folder, uses in rows}


def folder_of(path: str, table: dict[str, set[str]]) -> str | None:
    return next((folder for folder in table if path.startswith(folder + "/")), None)


def find_faults(files: list[Path]) -> Iterator[str]:
    table = read_table()
    for folder, count in collections.Counter(file.parent for file in files).items():
        if count > MOST_FILES:
            yield f"{folder} has {count} source files. Split it."
    for file in files:
        user = folder_of(str(file), table)
        if user is None or file.stem.endswith("_test") or "testdata" in file.parts:
            continue
        for header in re.findall(r'^#include "(.+)"', file.read_text(), re.MULTILINE):
            used = folder_of(header, table)
            if used is not None and used not in table[user] and (user, header) != EXCEPTION:
                yield f"{file} includes {header}, but {user} may not use {used}."


def main() -> int:
    names = subprocess.check_output(["git", "ls-files"], text=True).splitlines()
    faults = list(find_faults([Path(name) for name in names if Path(name).suffix in SOURCES]))
    for fault in faults:
        print(fault)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
