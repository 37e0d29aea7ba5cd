#!/usr/bin/env python3
"""What a baseline still knows after a change, and what it must not."""

from harness import TESTDATA, Case, run_tests

HEAD = """
queue { id: 1 name: "main" }
queue { id: 2 name: "copy" device: 0 }
queue { id: 3 name: "compute" device: 0 }
queue { id: 4 name: "side" device: 0 }
queue { id: 5 name: "worker" }
buffer { id: 1 name: "slot" size: 64 }
buffer { id: 2 name: "cache" size: 64 }
"""
# A name, its lines from the innermost frame outward, and the rest of its op.
Op = tuple[str, list[int], str]


def kernel(name: str, *lines: int, mode: str = "READ", queue: int = 3, buffer: int = 1) -> Op:
    access = f"access {{ mode: {mode} buffer: {buffer} size: 64 }}"
    return name, list(lines or [10]), f"queue: {queue} issuer: 1 {access}"


def copy(*lines: int, buffer: int = 1) -> Op:
    return kernel("cudaMemcpyAsync", *lines or [20], mode="WRITE", queue=2, buffer=buffer)


def fill(name: str, *lines: int) -> Op:
    return kernel(name, *lines or [20], mode="WRITE", queue=2)


def changed(op: Op, old: str, new: str) -> Op:
    return op[0], op[1], op[2].replace(old, new)


def trace(*ops: Op) -> str:
    text = HEAD
    for number, (name, lines, rest) in enumerate(ops, 1):
        frames = (
            f'frame {{ function: "Level{level}" file: "engine.cc" line: {line} }}'
            for level, line in enumerate(lines)
        )
        text += f'site {{ id: {number} name: "{name}" {" ".join(frames)} }}\n'
        text += f"op {{ site: {number} {rest} }}\n"
    return text


def inside(name: str, *pairs: tuple[str, str], launcher: str = "Launch") -> str:
    """Races among a kernel's threads, each between two frames."""
    text = 'buffer { id: 1 name: "shared memory" size: 64 } op { name: "start" }'
    for number, frames in enumerate(pairs):
        for site, frame in enumerate(frames, 2 * number + 1):
            text += f'site {{ id: {site} name: "{name}" frame {{ {frame} }}'
            text += f' frame {{ function: "{launcher}" }} }}\n'
        text += f"hazard {{ thread {{ site: {2 * number + 1} mode: READ }} buffer: 1 size: 4"
        text += f" thread {{ site: {2 * number + 2} mode: WRITE }} }}\n"
    return text


def ptx(*lines: int) -> list[tuple[str, str]]:
    frame = 'function: "line {} of its PTX"'
    return [(frame.format(line), frame.format(line + 1)) for line in lines]


class BaselineTest(Case):
    def learn(self, text: str) -> None:
        self.output("--write-baseline=known", self.write("old.txtpb", text), status=0)
        self.passes(text)

    def passes(self, text: str) -> None:
        report = self.report("--baseline=known", self.write("new.txtpb", text), status=0)
        self.assertTrue(report["accepted"])
        self.assertEqual((report["findings"], report["baseline"]["unused"]), ([], []))

    def fails(self, text: str, why: str = "") -> None:
        self.assertIn(why, self.output("--baseline=known", self.write("new.txtpb", text), status=1))

    def test_a_faulty_copy_is_known_whichever_kernel_meets_it(self) -> None:
        self.learn(trace(kernel("gemv"), copy()))
        self.passes(trace(kernel("gemm", 12), copy()))
        self.passes(trace(kernel("gemm", 12), kernel("norm", 14, mode="WRITE"), copy()))
        # A pool may hand the known kernel another stream.
        self.passes(trace(kernel("gemv", queue=4), copy()))

    def test_a_new_bug_beside_a_faulty_copy_fails(self) -> None:
        known = [kernel("gemv"), copy(), changed(copy(buffer=2), "64", "0")]
        self.learn(trace(*known))
        other = "other races of this copy"
        self.fails(trace(kernel("gemm", 12, queue=4), *known), other)
        self.fails(trace(kernel("gemm", 12, buffer=2), *known, copy(buffer=2)), other)
        self.fails(trace(*known, kernel("gemm", 12)), other)
        self.fails(trace(*known, copy(30)), "now there are more")
        self.fails(trace(*known, fill("cudaMemsetAsync")))
        self.fails(trace(*known, fill("scatter")))
        self.fails(trace(kernel("cudaMemcpyPeerAsync"), copy()))

    def test_a_distant_caller_may_change_but_a_second_one_is_new(self) -> None:
        self.learn(trace(kernel("gemv"), copy(1, 2, 3, 4, 5)))
        self.passes(trace(kernel("gemv"), copy(1, 2, 3, 4, 6, 7)))
        self.fails(trace(kernel("gemv"), copy(1, 2, 3, 4, 5), copy(1, 2, 3, 4, 6)), "are more")

    def test_the_other_wait_of_a_loop_is_another_bug(self) -> None:
        def wait(queue: int, other: int) -> list[Op]:
            return [
                ("record", [], f"queue: {other} issuer: 1 record: 1"),
                ("wait", [], f"queue: {queue} issuer: 1 wait: 1"),
            ]

        for write in (copy(), fill("scatter")):
            read = kernel("gemv")
            # The first occurrence is the same with either wait, or with none.
            for one_wait in ([write, *wait(3, 2), read], [write, read, *wait(2, 3)]):
                self.learn(trace(*one_wait * 2))
                self.passes(trace(*one_wait * 5))
                self.fails(trace(*[write, read] * 2), "the other way round")
            self.learn(trace(*[write, read] * 2))
            self.passes(trace(read, write))

    def test_two_threads_may_issue_in_either_order(self) -> None:
        for write in (copy(), fill("scatter")):
            read = changed(kernel("gemv"), "issuer: 1", "issuer: 5")
            self.learn(trace(read, write))
            self.passes(trace(write, read))
            self.passes(trace(write, kernel("gemv")))

    def test_a_doubtful_race_of_a_copy_does_not_cover_a_certain_one(self) -> None:
        doubtful = changed(kernel("gather", 12), "size", "approximate: true size")
        self.learn(trace(kernel("gemv", queue=4), doubtful, copy()))
        self.fails(trace(kernel("gemv", queue=4), kernel("gather", 12), copy()), "as a warning")

    def test_template_arguments_may_change(self) -> None:
        self.learn(trace(kernel("gemv<float, 4>"), fill("scatter<1>")))
        self.passes(trace(kernel("gemv<__half, 4>"), fill("scatter<1>")))
        # A switch on the batch's size has a line for each instance.
        sizes = [kernel(f"gemv<float, {size}>", 10 + size) for size in (1, 2, 8)]
        self.passes(trace(*sizes, fill("scatter<1>")))
        for second in ("gemv<float, 4>", "gemv<__half, 4>"):
            both = [kernel("gemv<float, 4>"), kernel(second, 50)]
            self.fails(trace(*both, fill("scatter<1>")), "now there are more")
        self.fails(trace(kernel("gemm<float, 4>"), fill("scatter<1>")))

    def test_generated_code_may_be_generated_anew(self) -> None:
        def compiled(name: str, letter: str) -> str:
            text = trace(kernel(name), fill("scatter"))
            return text.replace("engine.cc", f"/tmp/torchinductor_ci/c{letter * 51}.py", 1)

        self.learn(compiled("triton_poi_fused_add_0", "a"))
        self.passes(compiled("triton_poi_fused_add_3", "b"))
        self.fails(compiled("triton_poi_fused_mul_0", "a"))

    def test_a_race_inside_a_kernel_is_known_in_every_instance(self) -> None:
        self.learn(inside("scan<2>", *ptx(10, 20)))
        self.passes(inside("scan<2>", *ptx(30, 40), launcher="Prefill"))
        self.passes(inside("scan<8>", *ptx(10, 20, 30, 40)))
        self.fails(inside("scan<2>", *ptx(10, 20, 30)), "now there are more")
        self.fails(inside("sort<2>", *ptx(10)))
        first, second = (
            (f'file: "k.cu" line: {line}', f'file: "k.cu" line: {line + 1}') for line in (5, 9)
        )
        self.learn(inside("scan<2>", first))
        self.passes(inside("scan<8>", first))
        self.fails(inside("scan<8>", first, second), "now there are more")

    def test_a_mended_hazard_is_named_once(self) -> None:
        self.learn(trace(kernel("gemv"), kernel("gemm", 12), copy()))
        report = self.report("--baseline=known", self.write("t.txtpb", trace(copy())), status=0)
        (unused,) = report["baseline"]["unused"]
        self.assertIn("error races of `cudaMemcpyAsync` at engine.cc:20", unused)

    def test_each_version_of_the_format_matches(self) -> None:
        """Each sample was written by the release that brought its version."""
        tagged = TESTDATA / "tagged_names.txtpb"
        old, new = (TESTDATA / f"version_{n}_tagged.baseline" for n in (1, 2))
        self.write("joined", old.read_text() + new.read_text())
        for baseline in (old, new, "joined"):
            report = self.report(f"--baseline={baseline}", tagged, status=0)
            self.assertEqual((len(report["accepted"]), report["baseline"]["unused"]), (3, []))
        self.output("--write-baseline=known", tagged, status=0)
        self.assertEqual(self.read("known"), new.read_text())
        self.passes(tagged.read_text().replace("1a2b3c4d", "5e6f7a8b"))
        self.write("known", new.read_text().replace("baseline 2", "baseline 1"))
        self.refuses("belongs after the line `racecheck baseline 2`", "--baseline=known", tagged)
        self.write("known", "racecheck baseline 3")
        self.refuses("this racecheck reads up to version 2", "--baseline=known", tagged)

    def test_version_1_knew_no_libraries_and_only_twelve_frames(self) -> None:
        def site(number: int, library: str, *callers: str) -> str:
            frames = [f'function: "f{i}" file: "{library}"' for i in range(12)]
            frames += [f'function: "{caller}"' for caller in callers]
            listed = " ".join(f"frame {{ {frame} }}" for frame in frames)
            text = f'site {{ id: {number} name: "gemv" {listed} }}'
            return text + f"op {{ site: {number} access {{ mode: READ size: 4 }} }}"

        write = 'op { name: "fill" access { mode: WRITE size: 4 } }'
        (old,) = self.report(self.write("old.txtpb", site(1, "") + write))["findings"]
        self.write("known", f"racecheck baseline 1\n{old['fingerprint']} error\n")
        self.passes(site(1, "libggml.so.0", "warm_up") + site(2, "libggml.so.0", "serve") + write)

    def test_a_suppression_matches_a_name_with_its_tags_or_without(self) -> None:
        for pattern in (r"apply<&_INTERNAL_.*::add>", "apply<&add>"):
            self.write("rules", f"racecheck suppressions 1\n* {pattern} because so\n")
            report = self.report("--suppressions=rules", TESTDATA / "tagged_names.txtpb")
            self.assertEqual(len(report["accepted"]), 2)


if __name__ == "__main__":
    run_tests(BaselineTest)
