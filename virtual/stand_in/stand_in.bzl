"""Links a stand-in: a shared object of trampolines into its vendor's core."""

def stand_in(name, names, core, enter, kind, versions):
    """`name` is the soname, and ends in the major version. See make_exports.sh for the rest.

    `versions` is the text of a version script, or empty.
    """
    script = " -Wl,--version-script=<(echo '%s')" % versions if versions else ""
    native.genrule(
        name = name + "_link",
        srcs = [names, core],
        outs = [name],
        cmd = ("$(location //capture/api:make_exports.sh) {enter} {major} {kind} $(location {names}) | " +
               "g++ -shared -nostdlib -fuse-ld=bfd -x assembler - -x none $(location {core}) -o $@ " +
               "-Wl,-soname,{name},-rpath,'$$ORIGIN',-z,now,-z,nodelete,--strip-all").format(
            core = core,
            enter = enter,
            kind = kind,
            major = name.split(".")[-1],
            name = name,
            names = names,
        ) + script,
        tools = ["//capture/api:make_exports.sh"],
    )
