"""Rules for plain files, and the script that starts a program with their paths in its environment."""

FolderInfo = provider("What `$(location)` means for a target of several files.", fields = ["path", "short_path"])

DATA_ATTRS = {"data": attr.label_list(allow_files = True), "data_labels": attr.string_list()}
LAUNCHER_ATTRS = dict(DATA_ATTRS, env = attr.string_dict())

def action_env(ctx):
    # Bazel does not see the compiler and the libraries outside the workspace; the stamp stands for them.
    return {"PATH": "/usr/local/bin:/usr/bin:/bin", "TOOLCHAIN_STAMP": ctx.var["CXX_STAMP"]}

def _locations(ctx):
    return {
        "$(location %s)" % label: target[FolderInfo] if FolderInfo in target else target.files.to_list()[0]
        for label, target in zip(ctx.attr.data_labels, ctx.attr.data)
    }

def launcher(ctx, command, preamble = [], files = [], root_symlinks = {}):
    """A script that exports `env` and runs `command`. $R is the runfiles tree, and $W the workspace inside it."""
    lines = [
        "#!/bin/sh",
        'if [ -d "$0.runfiles" ]; then R="$0.runfiles"; else R="$TEST_SRCDIR"; fi',
        'R="$(cd "$R" && pwd)"',
        'W="$R/%s"' % ctx.workspace_name,
        # As under `buck2 run`, a program starts in the folder where the user is.
        'cd "${BUILD_WORKING_DIRECTORY:-.}"',
    ]
    for key, value in ctx.attr.env.items():
        for macro, location in _locations(ctx).items():
            value = value.replace(macro, "$W/" + location.short_path)
        lines.append('export %s="%s"' % (key, value))
    if "checkout" in ctx.attr.tags:
        lines.append('export RUSHLIGHT_CHECKOUT="%s"' % ctx.var["CHECKOUT"])
    script = ctx.actions.declare_file(ctx.label.name + ".sh")
    ctx.actions.write(script, "\n".join(lines + preamble + ['exec %s "$@"\n' % command]), is_executable = True)
    runfiles = ctx.runfiles(files + ctx.files.data, root_symlinks = root_symlinks)
    for target in ctx.attr.data:
        runfiles = runfiles.merge(target[DefaultInfo].default_runfiles)
    return [DefaultInfo(executable = script, runfiles = runfiles)]

def _filegroup_impl(ctx):
    folder = ctx.label.package or "."
    return [DefaultInfo(files = depset(ctx.files.srcs)), FolderInfo(path = folder, short_path = folder)]

def _generated_files_impl(ctx):
    folder = FolderInfo(path = ctx.bin_dir.path + "/" + ctx.label.package, short_path = ctx.label.package)
    cmd = ctx.attr.cmd.replace("$(flatc)", ctx.var["FLATC"])
    tools = [tool[DefaultInfo].files_to_run for tool in ctx.attr.tools]
    for label, tool in zip(ctx.attr.tool_labels, tools):
        cmd = cmd.replace("$(exe %s)" % label, tool.executable.path)
    for macro, location in _locations(ctx).items():
        cmd = cmd.replace(macro, location.path)
    ctx.actions.run_shell(
        command = "set -e; " + cmd,
        inputs = ctx.files.srcs + ctx.files.data,
        tools = tools,
        outputs = ctx.outputs.outs,
        env = dict(action_env(ctx), OUT = folder.path, SRCS = " ".join([f.path for f in ctx.files.srcs])),
        mnemonic = "Generate",
    )
    return [folder]

filegroup_rule = rule(_filegroup_impl, attrs = {"srcs": attr.label_list(allow_files = True)})

generated_files_rule = rule(_generated_files_impl, attrs = dict(
    DATA_ATTRS,
    cmd = attr.string(),
    srcs = attr.label_list(allow_files = True),
    outs = attr.output_list(),
    tools = attr.label_list(cfg = "target"),
    tool_labels = attr.string_list(),
))
