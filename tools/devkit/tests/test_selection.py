import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rushlight.tools.devkit.host import DevError
from rushlight.tools.devkit.selection import Shard, in_tier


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


def test_each_test_is_in_one_tier_unless_it_is_named():
    tests = {"//a:quick": {"other"}, "//a:slow": {"slow", "peers"}}
    assert in_tier(tests, slow=False, named=["//..."]) == ["//a:quick"]
    assert in_tier(tests, slow=True, named=["//..."]) == ["//a:slow"]
    assert in_tier(tests, slow=False, named=["//a:slow", "//..."]) == ["//a:quick", "//a:slow"]
