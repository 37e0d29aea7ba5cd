#!/usr/bin/env python3
"""What the text report says: stacks, causes, names and fixes."""

import json

from harness import TESTDATA, Case, run_tests

HEAD = """
queue { id: 1 name: "a" device: 0 }
queue { id: 2 name: "b" device: 0 }
buffer { id: 1 name: "x" size: 4096 }
"""


def site(number: int, name: str, *frames: str) -> str:
    """A frame is a function, and perhaps "@" and its file, and ":" and its line."""
    text = f'site {{ id: {number} name: "{name}"'
    for frame in frames:
        function, _, place = frame.partition("@")
        file, _, line = place.partition(":")
        text += f' frame {{ function: "{function}" file: "{file}" line: {line or 0} }}'
    return text + " }\n"


def op(origin: int | str, queue: int, mode: str, offset: int = 0) -> str:
    named = f"site: {origin}" if isinstance(origin, int) else f'name: "{origin}"'
    access = f"access {{ mode: {mode} buffer: 1 offset: {offset} size: 4 }}"
    return f"op {{ {named} queue: {queue} {access} }}\n"


def wait(queue: int, other: int) -> str:
    return f"op {{ queue: {other} record: 1 }} op {{ queue: {queue} wait: 1 }}\n"


def layers(library: str, *functions: str) -> list[str]:
    return [f"{function}@{library}" for function in functions]


WARM_UP = (
    site(
        1,
        "attend",
        *layers("libcore.so", "launch", "dispatch", "compute"),
        *layers("libengine.so.1", "run_graph", "split", "decode"),
        "warm_up",
        "main",
    )
    + site(
        2, "cudaMemsetAsync", "zero@libcore.so", "Cache::clear@libengine.so.1", "warm_up", "main"
    )
    + op(1, 1, "READ")
    + op(2, 2, "WRITE")
)


class TextTest(Case):
    def text(self, trace: str, *flags: str) -> str:
        return self.output(*flags, self.write("t.txtpb", HEAD + trace))

    def callers(self, trace: str, *flags: str) -> list[str]:
        lines = self.text(trace, *flags).splitlines()
        return [line.strip() for line in lines if line.startswith(" " * 8)]

    def test_a_stack_of_symbols_is_folded_by_library(self) -> None:
        self.assertEqual(
            self.callers(WARM_UP),
            [
                "from compute (libcore.so, and 1 frame below it)",
                "from decode (libengine.so.1, and 2 frames below it)",
                "from warm_up",
                "from main",
                "from Cache::clear (libengine.so.1)",
                "from warm_up",
                "from main",
            ],
        )
        self.assertIn(
            "  where: in `warm_up`, between its call of `decode` and its call of `Cache::clear`\n",
            self.text(WARM_UP),
        )
        self.assertEqual(len(self.callers(WARM_UP, "--stacks=full")), 7 + 3)
        self.assertEqual(self.callers(WARM_UP, "--stacks=none"), [])

    def test_a_deep_stack_goes_on_to_where_the_two_sides_part(self) -> None:
        deep = [f"f{i}(int)@a.cc:{i + 1}" for i in range(9)]
        trace = site(1, "k", *deep, "Step()@b.cc:5", "main@b.cc:9")
        trace += site(2, "m", "Step()@b.cc:6", "main@b.cc:9") + op(1, 1, "READ") + op(2, 2, "WRITE")
        self.assertEqual(
            self.callers(trace)[2:],
            [
                "from f3 (a.cc:4)",
                "from f8 (a.cc:9, and 4 frames below it)",
                "from Step (b.cc:5)",
                "from main (b.cc:9)",
            ],
        )
        self.assertIn(
            "`Step`, between its call of `f8` (b.cc:5) and `m` (b.cc:6)", self.text(trace)
        )

    def test_a_scripts_packages_stand_below_its_own_frames(self) -> None:
        package = [f"g{i}@/env/site-packages/vllm/model.py:{i + 1}" for i in range(4)]
        trace = site(1, "aten::mm", "step@app.py:3", "<module>@app.py:8", *package)
        self.assertEqual(
            self.callers(trace + op(1, 1, "READ") + op("m", 2, "WRITE")),
            [
                "in g0 (vllm/model.py:1)",
                "from g3 (vllm/model.py:4, and 2 frames below it in vllm)",
                "from step (app.py:3)",
                "from <module> (app.py:8)",
            ],
        )

    def test_sarif_gives_no_line_where_there_is_none(self) -> None:
        (result,) = json.loads(self.text(WARM_UP, "--format=sarif"))["runs"][0]["results"]
        (place,) = result["locations"]
        self.assertEqual(place["physicalLocation"], {"artifactLocation": {"uri": "t.txtpb"}})
        self.assertEqual(place["logicalLocations"], [{"fullyQualifiedName": "zero"}])

    def test_a_faulty_copy_is_one_alert_whichever_kernels_meet_it(self) -> None:
        def alert(*kernels: str) -> tuple[str, str]:
            trace = site(9, "cudaMemsetAsync", "Clear@cache.cc:7")
            for number, name in enumerate(kernels, 1):
                trace += site(number, name, f"Run@{name}.cc:3") + op(number, 1, "READ")
            sarif = json.loads(self.text(trace + op(9, 2, "WRITE"), "--format=sarif"))
            (result,) = sarif["runs"][0]["results"]
            for name in kernels:
                self.assertIn(name, result["message"]["text"])
            uri = result["locations"][0]["physicalLocation"]["artifactLocation"]["uri"]
            return uri, result["partialFingerprints"]["primaryLocationLineHash"]

        self.assertEqual(alert("gemv"), alert("gemm", "norm"))

    def test_names_lose_the_tags_of_their_build(self) -> None:
        text = self.output(TESTDATA / "tagged_names.txtpb")
        self.assertNotRegex(text, "_INTERNAL_|abi:")
        self.assertIn("apply<&add>", text)
        self.assertIn("label<4>", text)
        cut = op("map<f, &_INTERNAL_1a2b...>", 1, "READ") + op("m", 2, "WRITE")
        self.assertIn(" map<f, &...> ", self.text(cut))
        linked = op("__nv_static_21__28a75bdb_4_s_cu_main__Z5scalePf", 1, "READ")
        self.assertIn("  read   scale  ", self.text(linked + op("m", 2, "WRITE")))

    def test_one_cause_is_one_finding(self) -> None:
        reads = op("first", 1, "READ") + op("second", 1, "READ") + op("m", 2, "WRITE")
        early = site(1, "wait", "Wait@a.cc:1", "Load@a.cc:5") + "op { site: 1 queue: 1 wait: 7 }"
        early += site(2, "wait", "Wait@a.cc:1", "Serve@a.cc:9") + "op { site: 2 queue: 1 wait: 8 }"
        text = self.text(early + reads)
        self.assertRegex(
            text, r"\n1 error, 1 warning \(and 2 more findings of the same causes\) in "
        )
        self.assertIn("  that also removes:\n    error: read-write race on `x`: `first` and", text)
        self.assertRegex(text, r"same cause:\n    warning: .*, by way of `Serve` \(a.cc:9\)\n")
        report = json.loads(self.text(early + reads, "--format=json"))
        self.assertEqual((report["summary"]["errors"], report["summary"]["causes"]), (2, 2))
        first, second, third, fourth = report["findings"]
        self.assertEqual(second["same_cause_as"], first["fingerprint"])
        self.assertEqual(fourth["same_cause_as"], third["fingerprint"])

    def test_no_two_findings_print_alike(self) -> None:
        callers = [("A@a.cc:1", "X@a.cc:5"), ("A@a.cc:1", "Y@a.cc:6"), ("B@a.cc:2", "X@a.cc:5")]
        callers += [("A@a.cc:1",), ("A(int)@a.cc:1",), ("B@a.cc:2", "Y@a.cc:6")]
        trace = "".join(
            site(number, "k", "Launch@k.cc:3", *frames) + op(number, 1, "READ")
            for number, frames in enumerate(callers, 1)
        )
        lines = self.text(trace + op("m", 2, "WRITE")).splitlines()
        others = [line for line in lines if line.startswith("    error")]
        self.assertEqual((len(others), len(set(others))), (5, 5))

    def test_a_fix_in_a_loop_names_its_iteration(self) -> None:
        def pipeline(slots: int, passes: int) -> str:
            return "".join(
                op("load", 1, "WRITE", i % slots * 4)
                + wait(2, 1)
                + op("use", 2, "READ", i % slots * 4)
                for i in range(passes)
            )

        forward = "".join(
            op("load", 1, "WRITE", 4 * i) + op("use", 2, "READ", 4 * i) for i in range(3)
        )
        layered = (op("load", 1, "WRITE") + op("use", 2, "READ") * 3 + wait(1, 2)) * 3
        for trace, words in {
            pipeline(1, 8): "before load; wait for the `use` of the previous iteration\n",
            pipeline(2, 3): "before load; wait for the `use` of 2 iterations before\n",
            forward: "before use; wait for the `load` of the same iteration\n",
            layered: "before use; wait for the latest `load`\n",
            op("load", 1, "WRITE") + op("use", 2, "READ"): "before use\n",
        }.items():
            self.assertIn(words, self.text(trace))

    def test_a_tile_is_given_in_its_buffers_units(self) -> None:
        tile = "op { access { mode: WRITE buffer: 2 offset: %d size: 64 count: 16 stride: 128 } }"
        floats = (
            'buffer { id: 2 size: 4096 unit: "float" unit_bytes: 4 %s }' + tile % 0 + tile % 1056
        )
        self.assertIn("rows [8, 16), columns [8, 16) at 32 floats a row", self.text(floats % ""))
        self.assertIn("both touch [8:16, 8:16]", self.text(floats % "shape: [32, 32]"))

    def test_no_note_prints_twice(self) -> None:
        twice = 'note { text: "said once" } gap { reason: "lost once" }' * 2 + op("k", 1, "READ")
        for process in (0, 1):
            self.write(f"{process}.txtpb", f"header {{ process: {process} }}" + HEAD + twice)
        lines = self.output("0.txtpb", "1.txtpb", status=3).splitlines()
        self.assertEqual(lines.count("note: said once"), 1)
        self.assertEqual(len(lines), len(set(lines)))


if __name__ == "__main__":
    run_tests(TextTest)
