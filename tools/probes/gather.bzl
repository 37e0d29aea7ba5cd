"""Copies the probes into one folder, where they find each other through $ORIGIN."""

def _gather_impl(ctx):
    outputs = []
    for files, folder in [(ctx.files.probes, ""), (ctx.files.stand_ins, "virtual/")]:
        for file in files:
            output = ctx.actions.declare_file("%s/%s%s" % (ctx.attr.folder, folder, file.basename))
            ctx.actions.run_shell(
                inputs = [file],
                outputs = [output],
                arguments = [file.path, output.path],
                command = 'cp "$1" "$2"',
                mnemonic = "Gather",
            )
            outputs.append(output)
    return DefaultInfo(files = depset(outputs), runfiles = ctx.runfiles(outputs))

gather = rule(
    implementation = _gather_impl,
    attrs = {
        "folder": attr.string(mandatory = True),
        "probes": attr.label_list(allow_files = True),
        "stand_ins": attr.label_list(allow_files = True, doc = "These go into FOLDER/virtual."),
    },
)
