"""C++ rules that call the compiler directly: Bazel's own need repositories that it would have to download."""

load(":files.bzl", "LAUNCHER_ATTRS", "action_env", "launcher")
load(":python.bzl", "PythonInfo")

_CxxInfo = provider("What a library gives to those that depend on it.", fields = ["headers", "objects", "cflags", "ldflags"])

def _expand(ctx, groups):
    """Splits groups of flags, after replacing each $(NAME) with its --define from .bazelrc.local."""
    return [flag for group in groups for flag in ctx.expand_make_variables("flags", group, {}).split(" ") if flag]

def _sanitizer(ctx):
    kinds = ctx.var.get("SANITIZE")
    return ["-fsanitize=" + kinds, "-fno-sanitize-recover=all", "-g", "-O1"] if kinds else []

def _compile(ctx):
    exported = [d[_CxxInfo] for d in ctx.attr.exported_deps]
    deps = [d[_CxxInfo] for d in ctx.attr.deps] + exported
    headers = depset(ctx.files.headers + ctx.files.exported_headers, transitive = [d.headers for d in deps])
    cflags = depset(ctx.attr.exported_flags, transitive = [d.cflags for d in deps]).to_list()
    flags = _expand(ctx, ["$(COMMON_FLAGS)"] + cflags + ctx.attr.compiler_flags) + _sanitizer(ctx)
    objects = []
    for src in ctx.files.srcs:
        obj = ctx.actions.declare_file("_obj/%s/%s.o" % (ctx.label.name, src.short_path))
        ctx.actions.run(
            executable = ctx.var["CXX"],
            arguments = flags + ["-I.", "-isystem", ctx.bin_dir.path, "-c", src.path, "-o", obj.path],
            inputs = depset([src], transitive = [headers]),
            outputs = [obj],
            env = action_env(ctx),
            mnemonic = "CxxCompile",
            progress_message = "Compiling " + src.short_path,
        )
        objects.append(obj)
    return _CxxInfo(
        # As in Buck2, only exported_deps reach a dependent's compile.
        headers = depset(ctx.files.exported_headers, transitive = [d.headers for d in exported]),
        cflags = depset(ctx.attr.exported_flags, transitive = [d.cflags for d in exported]),
        objects = depset(objects, transitive = [d.objects for d in deps]),
        ldflags = depset(ctx.attr.exported_linker_flags, transitive = [d.ldflags for d in deps], order = "topological"),
    )

def _link(ctx, suffix, flags):
    info = _compile(ctx)
    out = ctx.actions.declare_file(ctx.label.name + suffix)
    objects = [o.path for o in info.objects.to_list()]
    ctx.actions.run(
        executable = ctx.var["CXX"],
        arguments = flags + _sanitizer(ctx) + objects + _expand(ctx, info.ldflags.to_list()) + ["-pthread", "-o", out.path],
        inputs = info.objects,
        outputs = [out],
        env = action_env(ctx),
        mnemonic = "CxxLink",
        progress_message = "Linking " + out.short_path,
    )
    return out

def _library_impl(ctx):
    info = _compile(ctx)
    return [info, DefaultInfo(files = depset(ctx.files.exported_headers, transitive = [info.objects]))]

def _program_impl(ctx):
    program = _link(ctx, ".bin", [])
    return launcher(ctx, '"$W/%s"' % program.short_path, files = [program])

def _extension_impl(ctx):
    files = depset([_link(ctx, ".so", ["-shared"])])
    return [DefaultInfo(files = files), PythonInfo(files = files)]

_ATTRS = {
    "srcs": attr.label_list(allow_files = True),
    "headers": attr.label_list(allow_files = True),
    "exported_headers": attr.label_list(allow_files = True),
    "deps": attr.label_list(providers = [_CxxInfo]),
    "exported_deps": attr.label_list(providers = [_CxxInfo]),
    "compiler_flags": attr.string_list(),
    "exported_flags": attr.string_list(),
    "exported_linker_flags": attr.string_list(),
}

cxx_library_rule = rule(_library_impl, attrs = _ATTRS)
cxx_binary_rule = rule(_program_impl, attrs = dict(_ATTRS, **LAUNCHER_ATTRS), executable = True)
cxx_extension_rule = rule(_extension_impl, attrs = _ATTRS)
gtest_test = rule(_program_impl, attrs = dict(_ATTRS, **LAUNCHER_ATTRS), test = True)
