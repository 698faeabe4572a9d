"""Python rules. A target's modules are linked into one tree, `_py/rushlight/`, as the wheel holds them.

The prelude's rules have one interpreter for all targets, and keep their modules from a test's child processes.
"""

load(":testing.bzl", "TEST_ATTRS", "test_providers")

_PythonInfo = provider(fields = {"files": dict[str, Artifact]})

def _tree_path(ctx, file):
    path = (ctx.label.package + "/" + file.short_path).removeprefix("/").replace("runtime/bindings/python/", "runtime/")
    return path.removeprefix("src/") if path.startswith("src/") else "rushlight/" + path

def _files(ctx):
    files = {_tree_path(ctx, file): file for file in ctx.attrs.srcs + ctx.attrs.resources}
    for dep in ctx.attrs.deps:
        files.update(dep[_PythonInfo].files)
    return files

def _launcher(ctx, arguments):
    """A script that starts Python with these arguments. $R is the tree."""
    tree = ctx.actions.symlinked_dir("_py", _files(ctx), has_content_based_path = False)
    lines = [
        "#!/bin/sh",
        "# Installed packages: " + ctx.attrs.python_stamp,
        'R="$(cd "$(dirname "$0")/_py" && pwd)"',
        'export PYTHONPATH="$R:%s" PYTHONDONTWRITEBYTECODE=1 PYTHONHASHSEED=0' % ctx.attrs.site_packages,
        # With -S, so that an editable install's import hook cannot replace the modules built here.
        'exec "%s" -S -P %s "$@"\n' % (ctx.attrs.python, arguments),
    ]
    script = ctx.actions.write(ctx.label.name + ".sh", lines, is_executable = True, has_content_based_path = False)
    return [DefaultInfo(script, other_outputs = [tree]), RunInfo(cmd_args(script, hidden = tree))]

def _library_impl(ctx):
    return [DefaultInfo(), _PythonInfo(files = _files(ctx))]

def _extension_impl(ctx):
    library = ctx.actions.copy_file(ctx.label.name + ".so", ctx.attrs.library, has_content_based_path = False)
    return [DefaultInfo(library), _PythonInfo(files = {_tree_path(ctx, library): library})]

def _binary_impl(ctx):
    return _launcher(ctx, "-m " + ctx.attrs.main_module)

def _test_impl(ctx):
    return test_providers(ctx, "pytest", *_launcher(ctx, " ".join([
        "-m pytest -q --disable-plugin-autoload -p no:cacheprovider --import-mode=importlib -c /dev/null",
        '--rootdir="$R" --confcutdir="$R" --junitxml="$XML_OUTPUT_FILE" --basetemp="$TEST_TMPDIR/pytest"',
    ] + ['"$R/%s"' % _tree_path(ctx, file) for file in ctx.attrs.srcs])))

_ATTRS = {
    "deps": attrs.list(attrs.dep(providers = [_PythonInfo]), default = []),
    "resources": attrs.list(attrs.source(), default = []),
    "srcs": attrs.list(attrs.source(), default = []),
}
_PROGRAM_ATTRS = _ATTRS | {name: attrs.string() for name in ["python", "python_stamp", "site_packages"]}

python_library_rule = rule(impl = _library_impl, attrs = _ATTRS)
python_extension_rule = rule(impl = _extension_impl, attrs = {"library": attrs.source()})
python_binary_rule = rule(impl = _binary_impl, attrs = _PROGRAM_ATTRS | {"main_module": attrs.string()})
pytest_test = rule(impl = _test_impl, attrs = _PROGRAM_ATTRS | TEST_ATTRS)
