"""A fuzzer, and the test that replays its seeds."""

def fuzz_target(name, deps, seeds, src = None, mutations = 200, **kwargs):
    """Defines NAME, which tools/fuzz runs under libFuzzer, and NAME_test, which needs no clang.

    Args:
      name: The fuzzer's.
      deps: What it uses.
      seeds: Files to start from.
      src: Defines Fuzz, of fuzz.h. By default NAME.cc.
      mutations: How many damaged copies of the seeds the test tries too.
      **kwargs: For every target, such as target_compatible_with.
    """
    native.cc_library(
        name = name + "_body",
        testonly = True,
        srcs = [src or name + ".cc"],
        deps = deps + ["//tests/fuzz"],
        alwayslink = True,
        **kwargs
    )
    native.cc_binary(
        name = name,
        testonly = True,
        srcs = ["//tests/fuzz:libfuzzer_entry.cc"],
        data = seeds,
        linkopts = ["-fsanitize=fuzzer"],
        tags = ["manual"],
        deps = [name + "_body", "//tests/fuzz"],
        **kwargs
    )
    native.cc_test(
        name = name + "_test",
        size = "small",
        args = [str(mutations)] + ["$(rootpaths %s)" % seed for seed in seeds],
        data = seeds,
        deps = [name + "_body", "//tests/fuzz:replay"],
        **kwargs
    )
