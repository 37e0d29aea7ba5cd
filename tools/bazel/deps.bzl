"""What a WORKSPACE calls to build racecheck, be it ours or one that depends on us."""

load(":system.bzl", "gpu_toolkits", "pkg_config")

# The pkg-config modules of each @sys//:NAME.
_LIBRARIES = {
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
    "jemalloc": ["jemalloc"],
    "lz4": ["liblz4"],
    "protobuf": ["protobuf"],
    "pugixml": ["pugixml"],
    "re2": ["re2"],
    "utf8proc": ["libutf8proc"],
    "zlib": ["zlib"],
    "zstd": ["libzstd"],
}

# buildifier: disable=unnamed-macro
def racecheck_dependencies(sys = "sys", gpu = "gpu"):
    """Defines the repositories of the system's libraries and GPU toolkits. It downloads nothing.

    Args:
      sys: Another name for @sys, if the workspace has one. Give the same in `repo_mapping`.
      gpu: Likewise for @gpu.
    """
    for name in [sys, gpu]:
        if native.existing_rule(name):
            fail("@%s exists already. Give racecheck_dependencies and racecheck's repo_mapping another name." % name)
    pkg_config(name = sys, libs = _LIBRARIES)
    gpu_toolkits(name = gpu)
