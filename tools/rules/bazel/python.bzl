"""Python rules. A target's modules are linked into one tree, `_py/rushlight/`, as the wheel holds them."""

load(":files.bzl", "LAUNCHER_ATTRS", "launcher")

PythonInfo = provider("The modules and resources of a target and its dependencies.", fields = ["files"])

def _files(ctx):
    return depset(ctx.files.srcs + ctx.files.resources, transitive = [d[PythonInfo].files for d in ctx.attr.deps])

def _tree_path(file):
    path = file.short_path.replace("runtime/bindings/python/", "runtime/")
    return "_py/" + (path[len("src/"):] if path.startswith("src/") else "rushlight/" + path)

def _python_launcher(ctx, arguments):
    prefix = "PEERS_" if "peers" in ctx.attr.tags else ""
    return launcher(
        ctx,
        # With -S, so that an editable install's import hook cannot replace the modules built here.
        '"%s" -S -P %s' % (ctx.var[prefix + "PYTHON"], arguments),
        preamble = [
            "# Installed packages: " + ctx.var[prefix + "PYTHON_STAMP"],
            'export PYTHONPATH="$R/_py:%s" PYTHONDONTWRITEBYTECODE=1 PYTHONHASHSEED=0' % ctx.var[prefix + "SITE_PACKAGES"],
        ],
        root_symlinks = {_tree_path(f): f for f in _files(ctx).to_list()},
    )

def _library_impl(ctx):
    return [PythonInfo(files = _files(ctx))]

def _binary_impl(ctx):
    return _python_launcher(ctx, "-m " + ctx.attr.main_module)

def _test_impl(ctx):
    return _python_launcher(ctx, " ".join([
        "-m pytest -q --disable-plugin-autoload -p no:cacheprovider --import-mode=importlib -c /dev/null",
        '--rootdir="$R/_py" --confcutdir="$R/_py" --junitxml="${XML_OUTPUT_FILE:-/dev/null}"',
        '${TEST_TMPDIR:+"--basetemp=$TEST_TMPDIR/pytest"}',
    ] + ['"$R/%s"' % _tree_path(f) for f in ctx.files.srcs]))

_ATTRS = {
    "srcs": attr.label_list(allow_files = True),
    "resources": attr.label_list(allow_files = True),
    "deps": attr.label_list(providers = [PythonInfo]),
}

python_library_rule = rule(_library_impl, attrs = _ATTRS)
python_binary_rule = rule(_binary_impl, attrs = dict(_ATTRS, main_module = attr.string(), **LAUNCHER_ATTRS), executable = True)
pytest_test = rule(_test_impl, attrs = dict(_ATTRS, **LAUNCHER_ATTRS), test = True)
