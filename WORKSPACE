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

load("//tools/bazel:system.bzl", "gpu_toolkits", "pkg_config")

pkg_config(
    name = "sys",
    libs = {
        "absl": [
            "absl_btree",
            "absl_flat_hash_map",
            "absl_flat_hash_set",
            "absl_statusor",
            "absl_str_format",
            "absl_strings",
        ],
        "gtest": ["gmock"],
        "gtest_main": [
            "gtest_main",
            "gmock",
        ],
        "protobuf": ["protobuf"],
        "pugixml": ["pugixml"],
        "re2": ["re2"],
        "utf8proc": ["libutf8proc"],
        "zlib": ["zlib"],
        "zstd": ["libzstd"],
    },
)

gpu_toolkits(name = "gpu")
