"""Copies the probes into one folder, where they find each other through $ORIGIN."""

def _path_in_project(file):
    return "%s/%s" % (file.owner.package, file.owner.name)

def _gather_impl(ctx):
    places = [(file, file.basename) for file in ctx.files.probes]
    places += [(file, "virtual/" + file.basename) for file in ctx.files.stand_ins]
    places += [(file, "python/" + file.owner.name.partition("/")[2]) for file in ctx.files.adapter]
    places += [(file, "python/sources/" + _path_in_project(file)) for file in ctx.files.adapter_sources]
    outputs = []
    for file, place in places:
        output = ctx.actions.declare_file("%s/%s" % (ctx.attr.folder, place))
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
        "adapter": attr.label_list(allow_files = True, doc = "These go into FOLDER/python."),
        "adapter_sources": attr.label_list(allow_files = True, doc = "Into FOLDER/python/sources."),
        "folder": attr.string(mandatory = True),
        "probes": attr.label_list(allow_files = True),
        "stand_ins": attr.label_list(allow_files = True, doc = "These go into FOLDER/virtual."),
    },
)
