"""The macros that BUCK files load, for Bazel. ../buck2/defs.bzl has the same ones, with the same arguments."""

load(":cxx.bzl", "cxx_binary_rule", "cxx_extension_rule", "cxx_library_rule", "gtest_test")
load(":files.bzl", "filegroup_rule", "generated_files_rule")
load(":python.bzl", "python_binary_rule", "python_library_rule", "pytest_test")

_ROOT_PACKAGE = "//:rushlight"

def _visibility(patterns):
    return [
        "//visibility:public" if p == "PUBLIC" else p.replace("/...", ":__subpackages__") if p.endswith("/...") else p + "__pkg__"
        for p in patterns
    ] or ["//visibility:private"]

def _labels_in(macro, texts):
    """The labels in `$(macro label)`: Buck2 infers these dependencies, Bazel must be told."""
    return {part.split(")")[0]: None for text in texts for part in text.split("$(%s " % macro)[1:]}.keys()

def _test(env, labels):
    data = _labels_in("location", env.values())

    # Slow tests download models and install packages, so they write to the user's cache folder.
    tags = labels + (["no-sandbox"] if "slow" in labels else [])

    # These read the whole checkout, behind Bazel's back, so their results must not be cached.
    tags += ["external"] if "checkout" in labels else []

    # .bazelrc gives every size the same time limit, and Bazel complains of any other when a test is quick.
    return dict(env = env, data = data, data_labels = data, tags = tags, size = "small")

def cxx_library(name, srcs = [], system_srcs = [], headers = [], exported_headers = [], deps = [], exported_deps = [], compiler_flags = [], visibility = []):
    cxx_library_rule(
        name = name,
        srcs = srcs,
        system_srcs = system_srcs,
        headers = headers,
        exported_headers = exported_headers,
        deps = deps,
        exported_deps = exported_deps,
        compiler_flags = ["$(RUNTIME_FLAGS)"] + compiler_flags,
        visibility = _visibility(visibility),
    )

def cxx_binary(name, srcs, headers = [], deps = [], compiler_flags = [], visibility = []):
    cxx_binary_rule(
        name = name,
        srcs = srcs,
        headers = headers,
        deps = deps,
        compiler_flags = ["$(RUNTIME_FLAGS)"] + compiler_flags,
        visibility = _visibility(visibility),
    )

def cxx_test(name, srcs, system_srcs = [], headers = [], deps = [], compiler_flags = [], env = {}, labels = []):
    gtest_test(
        name = name,
        srcs = srcs,
        system_srcs = system_srcs,
        headers = headers,
        deps = [d for d in deps if d != "//third_party:gtest"] + ["//third_party:gtest"],
        compiler_flags = ["$(TEST_FLAGS)"] + compiler_flags,
        **_test(env, labels + ["cxx"])
    )

def cxx_python_extension(name, srcs, headers = [], deps = [], compiler_flags = [], visibility = []):
    cxx_extension_rule(
        name = name,
        srcs = srcs,
        headers = headers,
        deps = [d for d in deps if d != "//third_party:pybind11"] + ["//third_party:pybind11"],
        compiler_flags = compiler_flags,
        visibility = _visibility(visibility),
    )

def system_library(name, visibility = []):
    cxx_library_rule(
        name = name,
        exported_flags = ["$(%s_CFLAGS)" % name.upper()],
        exported_linker_flags = ["$(%s_LIBS)" % name.upper()],
        visibility = _visibility(visibility),
    )

def flatbuffer_cxx_library(name, schema, includes = [], deps = [], visibility = []):
    header = schema.replace(".fbs", "_generated.h")
    generated_files_rule(
        name = name + "_header",
        srcs = [schema] + includes,
        outs = [header],
        cmd = "$(flatc) --cpp --scoped-enums -o $OUT %s/%s" % (native.package_name(), schema),
    )
    cxx_library(name, exported_headers = [header], exported_deps = deps + ["//third_party:flatbuffers"], visibility = visibility)

def python_root_package(name, srcs, visibility = []):
    python_library_rule(name = name, srcs = srcs, visibility = _visibility(visibility))

def _python_deps(deps):
    return [d for d in deps if d != _ROOT_PACKAGE] + [_ROOT_PACKAGE]

def python_library(name, srcs = [], resources = [], deps = [], visibility = []):
    python_library_rule(name = name, srcs = srcs, resources = resources, deps = _python_deps(deps), visibility = _visibility(visibility))

def python_binary(name, main_module, srcs = [], deps = [], visibility = []):
    python_binary_rule(name = name, main_module = main_module, srcs = srcs, deps = _python_deps(deps), visibility = _visibility(visibility))

def python_test(name, srcs, resources = [], deps = [], env = {}, labels = []):
    pytest_test(name = name, srcs = srcs, resources = resources, deps = _python_deps(deps), **_test(dict(env, RUSHLIGHT_CHECK_GRAPHS = "1"), labels))

def generated_files(name, outs, cmd, srcs = [], visibility = []):
    tools = _labels_in("exe", [cmd])
    data = _labels_in("location", [cmd])
    generated_files_rule(
        name = name,
        srcs = srcs,
        outs = outs,
        cmd = cmd,
        tools = tools,
        tool_labels = tools,
        data = data,
        data_labels = data,
        visibility = _visibility(visibility),
    )
    for out in outs:
        native.filegroup(name = "%s[%s]" % (name, out), srcs = [out], visibility = _visibility(visibility))

def filegroup(name, srcs, visibility = []):
    filegroup_rule(name = name, srcs = srcs, visibility = _visibility(visibility))
