"""C++ rules that call the compiler directly: Bazel's own need repositories that it would have to download."""

load(":files.bzl", "LAUNCHER_ATTRS", "action_env", "launcher")
load(":python.bzl", "PythonInfo")

_CxxInfo = provider("What a library gives to those that depend on it.", fields = ["headers", "objects", "cflags", "ldflags"])

def _expand(ctx, groups):
    """Splits groups of flags, after replacing each $(NAME) with its --define from .bazelrc.local."""
    return [flag for group in groups for flag in ctx.expand_make_variables("flags", group, {}).split(" ") if flag]

def _sanitizer(ctx):
    kinds = ctx.var.get("SANITIZE")
    return ["-fsanitize=" + kinds, "-fno-sanitize-recover=all", "-g1", "-O1"] if kinds else []

def _tidy(ctx, src, inputs, flags):
    """Checks one source with clang-tidy. As a build action it is parallel and cached; only tools/dev lint asks for it."""
    receipt = ctx.actions.declare_file("_tidy/%s/%s.ok" % (ctx.label.name, src.short_path))
    ctx.actions.run_shell(
        command = 'receipt=$1; shift; findings=$("$@" 2>&1) && touch "$receipt" || { echo "$findings"; exit 1; }',
        arguments = [receipt.path, ctx.var["CLANG_TIDY"], "--quiet", "--config-file=" + ctx.file._tidy_config.path, src.path, "--"] + flags,
        inputs = depset([ctx.file._tidy_config], transitive = [inputs]),
        outputs = [receipt],
        env = dict(action_env(ctx), CLANG_TIDY_STAMP = ctx.var["CLANG_TIDY_STAMP"]),
        mnemonic = "ClangTidy",
        progress_message = "Checking " + src.short_path,
    )
    return receipt

def _compile(ctx):
    """Returns the target's _CxxInfo, and the output group that runs clang-tidy on its sources."""
    exported = [d[_CxxInfo] for d in ctx.attr.exported_deps]
    deps = [d[_CxxInfo] for d in ctx.attr.deps] + exported
    headers = depset(ctx.files.headers + ctx.files.exported_headers, transitive = [d.headers for d in deps])
    cflags = depset(ctx.attr.exported_flags, transitive = [d.cflags for d in deps]).to_list()
    flags = _expand(ctx, ["$(COMMON_FLAGS) $(SELECTION_FLAGS)"] + cflags + ctx.attr.compiler_flags) + _sanitizer(ctx)
    flags += ["-I.", "-isystem", ctx.bin_dir.path]
    objects = []
    receipts = []
    for src in ctx.files.srcs + [f for f in ctx.files.system_srcs if f.dirname.endswith("/" + ctx.var["SYSTEM"])]:
        inputs = depset([src], transitive = [headers])
        if "/tests/" not in src.short_path:
            receipts.append(_tidy(ctx, src, inputs, flags))
        obj = ctx.actions.declare_file("_obj/%s/%s.o" % (ctx.label.name, src.short_path))
        ctx.actions.run(
            executable = ctx.var["CXX"],
            arguments = flags + ["-c", src.path, "-o", obj.path],
            inputs = inputs,
            outputs = [obj],
            env = action_env(ctx),
            mnemonic = "CxxCompile",
            progress_message = "Compiling " + src.short_path,
        )
        objects.append(obj)
    info = _CxxInfo(
        # As in Buck2, only exported_deps reach a dependent's compile.
        headers = depset(ctx.files.exported_headers, transitive = [d.headers for d in exported]),
        cflags = depset(ctx.attr.exported_flags, transitive = [d.cflags for d in exported]),
        objects = depset(objects, transitive = [d.objects for d in deps]),
        ldflags = depset(ctx.attr.exported_linker_flags, transitive = [d.ldflags for d in deps], order = "topological"),
    )
    return info, OutputGroupInfo(clang_tidy = depset(receipts))

def _link(ctx, info, suffix, flags):
    out = ctx.actions.declare_file(ctx.label.name + suffix)
    objects = [o.path for o in info.objects.to_list()]
    ctx.actions.run(
        executable = ctx.var["CXX"],
        arguments = flags + _sanitizer(ctx) + objects + _expand(ctx, info.ldflags.to_list() + ["$(LINK_FLAGS)"]) + ["-o", out.path],
        inputs = info.objects,
        outputs = [out],
        env = action_env(ctx),
        mnemonic = "CxxLink",
        progress_message = "Linking " + out.short_path,
    )
    return out

def _library_impl(ctx):
    info, checks = _compile(ctx)
    return [info, checks, DefaultInfo(files = depset(ctx.files.exported_headers, transitive = [info.objects]))]

def _program_impl(ctx):
    info, checks = _compile(ctx)
    program = _link(ctx, info, ".bin", [])
    return [checks] + launcher(ctx, '%s "$W/%s"' % (ctx.var.get("EMULATOR", ""), program.short_path), files = [program])

def _extension_impl(ctx):
    info, checks = _compile(ctx)
    files = depset([_link(ctx, info, ".so", ["-shared"])])
    return [checks, DefaultInfo(files = files), PythonInfo(files = files)]

_ATTRS = {
    "srcs": attr.label_list(allow_files = True),
    "system_srcs": attr.label_list(allow_files = True),
    "headers": attr.label_list(allow_files = True),
    "exported_headers": attr.label_list(allow_files = True),
    "deps": attr.label_list(providers = [_CxxInfo]),
    "exported_deps": attr.label_list(providers = [_CxxInfo]),
    "compiler_flags": attr.string_list(),
    "exported_flags": attr.string_list(),
    "exported_linker_flags": attr.string_list(),
    "_tidy_config": attr.label(default = "@//:clang_tidy_config", allow_single_file = True),
}

cxx_library_rule = rule(_library_impl, attrs = _ATTRS)
cxx_binary_rule = rule(_program_impl, attrs = dict(_ATTRS, **LAUNCHER_ATTRS), executable = True)
cxx_extension_rule = rule(_extension_impl, attrs = _ATTRS)
gtest_test = rule(_program_impl, attrs = dict(_ATTRS, **LAUNCHER_ATTRS), test = True)
