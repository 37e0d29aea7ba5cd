"""A static library that carries its dependencies inside it, out of the linker's sight."""

def _sealed_archive_impl(ctx):
    merged = cc_common.merge_cc_infos(cc_infos = [dep[CcInfo] for dep in ctx.attr.deps])
    archives = []
    flags = []
    for linker_input in merged.linking_context.linker_inputs.to_list():
        archives += [lib.static_library or lib.pic_static_library for lib in linker_input.libraries]

        # The groups of system archives. The other flags name parts of glibc, which stay outside.
        flags += [flag for flag in linker_input.user_link_flags if flag.startswith("-Wl,")]

    exports = ctx.actions.declare_file(ctx.label.name + ".exports")
    ctx.actions.write(exports, "".join([pattern + "\n" for pattern in ctx.attr.exports]))
    ctx.actions.run(
        executable = ctx.executable._seal,
        arguments = [ctx.outputs.out.path, exports.path, "-Wl,--whole-archive"] +
                    [archive.path for archive in archives] + ["-Wl,--no-whole-archive"] + flags,
        inputs = archives + [exports],
        outputs = [ctx.outputs.out],
        mnemonic = "Seal",
        use_default_shell_env = True,
    )

sealed_archive = rule(
    implementation = _sealed_archive_impl,
    doc = """Links `deps` and all that they use into an archive that needs only libstdc++ and glibc.

A program can link it beside any Abseil or protobuf of its own. Only standard-library types may
cross the exported functions. Debian's archives are not position-independent, so the result can go
into an executable but not into a shared library.
""",
    attrs = {
        "deps": attr.label_list(providers = [CcInfo], mandatory = True),
        "exports": attr.string_list(mandatory = True, doc = "Globs of the mangled names to keep."),
        "out": attr.output(mandatory = True),
        "_seal": attr.label(default = "//tools/bazel:seal.sh", allow_single_file = True, executable = True, cfg = "exec"),
    },
)
