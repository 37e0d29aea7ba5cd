"""Builds many GPU programs as one executable."""

def programs(name, srcs, compile, suffix, needs, libraries = []):
    """Defines the file NAME, whose first argument picks the program.

    Args:
      name: The executable's.
      srcs: The programs.
      compile: The compiler and its flags.
      suffix: What the compiler expects a source to end in.
      needs: Its target_compatible_with.
      libraries: Shared libraries to link.
    """
    native.genrule(
        name = name + "_build",
        srcs = srcs + libraries + native.glob(["*.h"]) + ["//racecheck:annotate.h"],
        outs = [name],
        cmd = " ".join(
            ["$(location combine.sh)"] + ["$(location %s)" % src for src in srcs] +
            [">$@" + suffix, "&&", compile, "-g -I. -I" + native.package_name(), "$@" + suffix, "-o $@"] +
            ["-Xlinker $(location %s)" % library for library in libraries],
        ),
        executable = True,
        target_compatible_with = needs,
        tools = ["combine.sh"],
    )
