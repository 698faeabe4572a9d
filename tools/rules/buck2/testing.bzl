"""What C++ and Python tests share. The prelude's would start in the checkout, and write no report."""

TEST_ATTRS = {
    "env": attrs.dict(attrs.string(), attrs.arg()),
    "labels": attrs.list(attrs.string()),
    "_run_test": attrs.source(default = "rules//:run_test.sh"),
}

def test_providers(ctx, kind, default_info, run_info):
    variables = [cmd_args(name, value, delimiter = "=") for name, value in ctx.attrs.env.items()]
    name = "%s/%s" % (ctx.label.package, ctx.label.name)
    command = ["env"] + variables + ["sh", ctx.attrs._run_test, name, run_info]
    return [
        default_info,
        RunInfo(args = command),
        ExternalRunnerTestInfo(type = kind, command = command, labels = ctx.attrs.labels, use_project_relative_paths = False),
    ]

def _gtest_impl(ctx):
    return test_providers(ctx, "gtest", ctx.attrs.binary[DefaultInfo], ctx.attrs.binary[RunInfo])

gtest_test = rule(impl = _gtest_impl, attrs = TEST_ATTRS | {"binary": attrs.dep(providers = [RunInfo])})
