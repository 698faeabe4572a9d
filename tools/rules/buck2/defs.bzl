"""The macros that BUCK files load, over Buck2's bundled prelude. ../bazel/defs.bzl has the same ones.

Written from the prelude's source at release 2026-08-22, and not yet run by Buck2.
"""

_ROOT_PACKAGE = "root//:rushlight"

def _config(key):
    value = read_root_config("rushlight", key)
    if value == None:
        fail("rushlight.%s is not set: run tools/dev setup, which writes .buckconfig.local" % key)
    return value

def _flags(key):
    return _config(key).split()

def _base_module():
    return "rushlight." + native.package_name().removesuffix("/bindings/python").replace("/", ".")

def _interpreter_options():
    # With -S, so that an editable install's import hook cannot replace the modules built here.
    # The prelude's launcher puts PAR_APPEND_PYTHONPATH after those modules.
    return dict(interpreter_args = ["-S"], runtime_env = {"PAR_APPEND_PYTHONPATH": _config("SITE_PACKAGES")})

def cxx_library(name, srcs = [], headers = [], exported_headers = [], deps = [], exported_deps = [], compiler_flags = [], visibility = []):
    native.cxx_library(
        name = name,
        srcs = srcs,
        # Highway includes a source again for each instruction set, by its path from the root.
        headers = headers + srcs,
        exported_headers = exported_headers,
        deps = deps,
        exported_deps = exported_deps,
        compiler_flags = _flags("RUNTIME_FLAGS") + compiler_flags,
        preferred_linkage = "static",
        visibility = visibility,
    )

def cxx_binary(name, srcs, headers = [], deps = [], compiler_flags = [], visibility = []):
    native.cxx_binary(
        name = name,
        srcs = srcs,
        headers = headers,
        deps = deps,
        compiler_flags = _flags("RUNTIME_FLAGS") + compiler_flags,
        visibility = visibility,
    )

def cxx_test(name, srcs, headers = [], deps = [], compiler_flags = [], env = {}, labels = []):
    native.cxx_test(
        name = name,
        srcs = srcs,
        headers = headers,
        deps = deps + ["root//third_party:gtest"],
        compiler_flags = _flags("TEST_FLAGS") + compiler_flags,
        env = env,
        labels = labels,
    )

def cxx_python_extension(name, srcs, headers = [], deps = [], compiler_flags = [], visibility = []):
    native.cxx_python_extension(
        name = name,
        base_module = _base_module(),
        srcs = srcs,
        headers = headers,
        deps = deps + ["root//third_party:pybind11"],
        compiler_flags = compiler_flags,
        visibility = visibility,
    )

def system_library(name, visibility = []):
    native.prebuilt_cxx_library(
        name = name,
        header_only = True,
        exported_preprocessor_flags = _flags(name.upper() + "_CFLAGS"),
        exported_linker_flags = _flags(name.upper() + "_LIBS"),
        visibility = visibility,
    )

def flatbuffer_cxx_library(name, schema, includes = [], deps = [], visibility = []):
    header = schema.replace(".fbs", "_generated.h")
    generated_files(name + "_header", [header], "$(flatc) --cpp --scoped-enums -o $OUT $SRCDIR/" + schema, [schema] + includes)
    cxx_library(
        name,
        exported_headers = {header: ":%s_header[%s]" % (name, header)},
        exported_deps = deps + ["root//third_party:flatbuffers"],
        visibility = visibility,
    )

def python_root_package(name, srcs, visibility = []):
    native.python_library(name = name, base_module = "", srcs = {src.removeprefix("src/"): src for src in srcs}, visibility = visibility)

def python_library(name, srcs = [], resources = [], deps = [], visibility = []):
    native.python_library(
        name = name,
        base_module = _base_module(),
        srcs = srcs,
        resources = resources,
        deps = deps + [_ROOT_PACKAGE],
        visibility = visibility,
    )

def python_binary(name, main_module, srcs = [], deps = [], visibility = []):
    python_library(name + "_library", srcs, deps = deps)
    native.python_binary(name = name, main_module = main_module, deps = [":%s_library" % name], visibility = visibility, **_interpreter_options())

def python_test(name, srcs, resources = [], deps = [], env = {}, labels = []):
    # The toolchain has one interpreter, so only tools/dev runs the tests that need the peers' environment.
    if "peers" in labels:
        return
    native.python_test(
        name = name,
        base_module = _base_module(),
        main_module = "pytest_main",
        srcs = srcs,
        resources = resources,
        deps = deps + [_ROOT_PACKAGE, "rules//:pytest_main"],
        env = dict(env, RUSHLIGHT_CHECK_GRAPHS = "1"),
        labels = labels,
        **_interpreter_options()
    )

def generated_files(name, outs, cmd, srcs = [], visibility = []):
    native.genrule(
        name = name,
        srcs = srcs,
        outs = {out: [out] for out in outs},
        cmd = cmd.replace("$(flatc)", _config("FLATC")),
        env = {"PYTHONHASHSEED": "0"},
        visibility = visibility,
    )

def filegroup(name, srcs, visibility = []):
    native.filegroup(name = name, srcs = srcs, visibility = visibility)
