"""The macros that BUCK files load, for Buck2. ../bazel/defs.bzl has the same ones, with the same arguments."""

load(":python.bzl", "pytest_test", "python_binary_rule", "python_extension_rule", "python_library_rule")
load(":settings.bzl", "flags", "setting")
load(":testing.bzl", "gtest_test")

_ROOT_PACKAGE = "root//:rushlight"

def _test(env, labels):
    if "checkout" in labels:
        env = dict(env, RUSHLIGHT_CHECKOUT = setting("CHECKOUT"))
    return dict(env = env, labels = labels, target_compatible_with = ["rules//:slow_tier"] if "slow" in labels else [])

def _interpreter(labels = []):
    prefix = "PEERS_" if "peers" in labels else ""
    return {name.lower(): setting(prefix + name) for name in ["PYTHON", "PYTHON_STAMP", "SITE_PACKAGES"]}

def _of_system(srcs):
    return [src for src in srcs if src.split("/")[-2] == setting("SYSTEM")]

def cxx_library(name, srcs = [], system_srcs = [], headers = [], exported_headers = [], deps = [], exported_deps = [], compiler_flags = [], visibility = []):
    native.cxx_library(
        name = name,
        srcs = srcs + _of_system(system_srcs),
        # Highway includes a source again for each instruction set, by its path from the root.
        headers = headers + srcs,
        exported_headers = exported_headers,
        deps = deps,
        exported_deps = exported_deps,
        compiler_flags = flags("RUNTIME_FLAGS") + compiler_flags,
        preferred_linkage = "static",
        visibility = visibility,
    )

def cxx_binary(name, srcs, headers = [], deps = [], compiler_flags = [], visibility = []):
    native.cxx_binary(
        name = name,
        srcs = srcs,
        headers = headers,
        deps = deps,
        compiler_flags = flags("RUNTIME_FLAGS") + compiler_flags,
        visibility = visibility,
    )

def cxx_test(name, srcs, system_srcs = [], headers = [], deps = [], compiler_flags = [], env = {}, labels = []):
    native.cxx_binary(
        name = name + "_binary",
        srcs = srcs + _of_system(system_srcs),
        headers = headers,
        deps = deps + ["root//third_party:gtest"],
        compiler_flags = flags("TEST_FLAGS") + compiler_flags,
    )
    gtest_test(name = name, binary = ":%s_binary" % name, **_test(env, labels + ["cxx"]))

def cxx_python_extension(name, srcs, headers = [], deps = [], compiler_flags = [], visibility = []):
    native.cxx_binary(
        name = name + "_library",
        srcs = srcs,
        headers = headers,
        deps = deps + ["root//third_party:pybind11"],
        compiler_flags = compiler_flags,
        linker_flags = ["-shared"],
    )
    python_extension_rule(name = name, library = ":%s_library" % name, visibility = visibility)

def system_library(name, visibility = []):
    native.prebuilt_cxx_library(
        name = name,
        header_only = True,
        exported_preprocessor_flags = flags(name.upper() + "_CFLAGS"),
        exported_linker_flags = flags(name.upper() + "_LIBS"),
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
    python_library_rule(name = name, srcs = srcs, visibility = visibility)

def python_library(name, srcs = [], resources = [], deps = [], visibility = []):
    python_library_rule(name = name, srcs = srcs, resources = resources, deps = deps + [_ROOT_PACKAGE], visibility = visibility)

def python_binary(name, main_module, srcs = [], deps = [], visibility = []):
    python_binary_rule(name = name, main_module = main_module, srcs = srcs, deps = deps + [_ROOT_PACKAGE], visibility = visibility, **_interpreter())

def python_test(name, srcs, resources = [], deps = [], env = {}, labels = []):
    env = dict(env, RUSHLIGHT_CHECK_GRAPHS = "1")
    pytest_test(name = name, srcs = srcs, resources = resources, deps = deps + [_ROOT_PACKAGE], **(_test(env, labels) | _interpreter(labels)))

def generated_files(name, outs, cmd, srcs = [], visibility = []):
    native.genrule(
        name = name,
        srcs = srcs,
        outs = {out: [out] for out in outs},
        # $(exe) would build the program, and the whole runtime under it, again in another configuration.
        cmd = cmd.replace("$(flatc)", setting("FLATC")).replace("$(exe ", "$(exe_target "),
        env = {"TOOLCHAIN_STAMP": setting("CXX_STAMP")},
        visibility = visibility,
    )

def filegroup(name, srcs, visibility = []):
    native.filegroup(name = name, srcs = srcs, visibility = visibility)
