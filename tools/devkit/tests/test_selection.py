import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rushlight.tools.devkit.host import DevError
from rushlight.tools.devkit.selection import Shard, choose


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(st.text("ab/:", min_size=1), unique=True), st.integers(1, 12), st.randoms())
def test_shards_cover_each_target_once_in_whatever_order_each_machine_lists_them(targets, count, random):
    shards = [Shard.parse(f"{i}/{count}").of(random.sample(targets, len(targets))) for i in range(1, count + 1)]
    assert sorted(target for shard in shards for target in shard) == sorted(targets)
    assert max(map(len, shards)) - min(map(len, shards)) <= 1


@pytest.mark.parametrize("text", ["0/2", "3/2", "1/0", "1", "-1/2", "a/b", "1/2/3", ""])
def test_a_bad_shard_is_refused(text):
    with pytest.raises(DevError, match="I from 1 to N"):
        Shard.parse(text)


TESTS = {
    "//exir/tests:quick": {"other"},
    "//exir/tests:slow": {"slow", "peers"},
    "//runtime/core/tests:cxx": {"cxx"},
    "//runtime/platform/tests:cxx": {"cxx"},
}


def chosen(slow=False, variant=None, named=("//...",)):
    return [str(job) for job in choose(TESTS, slow=slow, variant=variant, named=named)]


def test_the_quick_tier_takes_a_slow_test_only_by_name():
    assert set(chosen()) == set(TESTS) - {"//exir/tests:slow"}
    assert set(chosen(named=["//exir/tests:slow", "//..."])) == set(TESTS)


def test_the_slow_tier_repeats_quick_tests_with_sanitizers_the_newest_torch_and_other_systems():
    assert chosen(slow=True) == [
        "//exir/tests:slow",
        "//runtime/core/tests:cxx --variant=asan",
        "//runtime/platform/tests:cxx --variant=asan",
        "//runtime/platform/tests:cxx --variant=tsan",
        "//exir/tests:quick --variant=newest-torch",
        *(f"{test} --variant={name}" for name in ["armv7", "musl"] for test in TESTS if test.endswith("cxx")),
    ]


def test_a_variant_takes_only_the_tests_that_it_changes():
    assert chosen(variant="aarch64") == [f"{test} --variant=aarch64" for test in TESTS if test.endswith("cxx")]


def test_a_slow_test_with_a_variants_label_runs_under_that_name_and_once_in_the_slow_tier():
    tests = {"//examples:board": {"slow", "cortex-m"}, "//exir/tests:slow": {"slow"}}
    assert [job.target for job in choose(tests, slow=False, variant="cortex-m", named=[])] == ["//examples:board"]
    assert [str(job) for job in choose(tests, slow=True, variant=None, named=[])] == list(tests)
