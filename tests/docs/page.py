"""Splits a Markdown page into its code blocks, headings and links."""

from __future__ import annotations

import re
import textwrap
from collections import Counter
from dataclasses import dataclass, field

FENCE = re.compile(r"\s*(`{3,}|~{3,})\s*(\S*)")
MARKER = re.compile(r"\s*<!-- ([a-z-]+): (.+?) -->\s*$")
HEADING = re.compile(r"#+ (.*)")
LIST_ITEM = re.compile(r" *([-*]|\d+\.) ")
LINK = re.compile(r"\]\(([^)\s]+)\)")
CODE_SPAN = re.compile(r"`[^`]*`")


@dataclass
class Block:
    line: int
    language: str
    markers: dict[str, str]
    text: str


@dataclass
class Page:
    blocks: list[Block] = field(default_factory=list)
    anchors: set[str] = field(default_factory=set)
    links: list[tuple[int, str]] = field(default_factory=list)
    faults: list[tuple[int, str]] = field(default_factory=list)


def parse(text: str) -> Page:
    page = Page()
    markers: dict[str, str] = {}
    headings: Counter[str] = Counter()
    code_indent = 4  # From which a paragraph is a code block.
    after_blank = True
    lines = enumerate(text.splitlines(), start=1)
    for number, line in lines:
        if marker := MARKER.match(line):
            markers[marker[1]] = marker[2]
            continue
        if fence := FENCE.match(line):
            body = []
            for _, inside in lines:
                if inside.strip() == fence[1]:
                    break
                body.append(inside + "\n")
            else:
                page.faults.append((number, "this block is never closed"))
            page.blocks.append(Block(number, fence[2], markers, textwrap.dedent("".join(body))))
            markers = {}
            continue
        if not line.strip():
            after_blank = True
            continue
        if markers:
            page.faults.append((number, "a marker must stand just above a fenced block"))
            markers = {}
        indent = len(line) - len(line.lstrip(" "))
        if after_blank and indent >= code_indent:
            page.faults.append((number, "an indented block would go untested; fence it"))
        elif item := LIST_ITEM.match(line):
            code_indent = item.end() + 4
        elif indent == 0:
            code_indent = 4
        after_blank = False
        if heading := HEADING.match(line):
            slug = re.sub(r"[^\w -]", "", heading[1].lower()).replace(" ", "-")
            page.anchors.add(f"{slug}-{headings[slug]}" if headings[slug] else slug)
            headings[slug] += 1
        page.links += [(number, link) for link in LINK.findall(CODE_SPAN.sub("", line))]
    return page
