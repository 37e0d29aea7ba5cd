# Bazel 4 wants these for every test, though only `bazel coverage` runs them.
[
    sh_binary(
        name = name,
        srcs = ["unavailable.sh"],
        visibility = ["//visibility:public"],
    )
    for name in [
        "coverage_report_generator",
        "lcov_merger",
    ]
]
