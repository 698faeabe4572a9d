load("@rules//:defs.bzl", "filegroup", "python_root_package")

# Every Python target depends on this one, so tests use the public names.
python_root_package(
    name = "rushlight",
    srcs = glob(["src/rushlight/*.py"]) + ["conftest.py"],
    visibility = ["PUBLIC"],
)

filegroup(
    name = "scripts_and_settings",
    srcs = [".ci/run"],
    visibility = ["//tools/..."],
)

filegroup(
    name = "clang_tidy_config",
    srcs = [".clang-tidy"],
    visibility = ["PUBLIC"],
)

filegroup(
    name = "readme",
    srcs = ["README.md"],
    visibility = ["//docs/..."],
)
