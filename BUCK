load("@rules//:defs.bzl", "python_root_package")

# Every Python target depends on this one, so tests use the public names.
python_root_package(
    name = "rushlight",
    srcs = glob(["src/rushlight/*.py"]),
    visibility = ["PUBLIC"],
)
