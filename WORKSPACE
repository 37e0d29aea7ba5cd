workspace(name = "racecheck")

# Bazel's built-in WORKSPACE suffix would download these. The stubs forward to
# the rules that are built into Bazel.
[
    local_repository(
        name = name,
        path = "tools/bazel/stubs/" + name,
    )
    for name in [
        "bazel_skylib",
        "remote_coverage_tools",
        "rules_cc",
        "rules_java",
        "rules_license",
        "rules_python",
    ]
]

load("//tools/bazel:deps.bzl", "racecheck_dependencies")

racecheck_dependencies()
