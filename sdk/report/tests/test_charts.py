import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rushlight.schema.tests.support import quick
from rushlight.sdk.report.charts import Palette
from rushlight.sdk.report.document import printable
from rushlight.sdk.report.treemap import Leaf, Rectangle, lay_out

PATHS = st.lists(st.sampled_from("ab"), max_size=3).map(tuple)


@quick
@given(st.lists(st.tuples(PATHS, st.integers(0, 10**9)), max_size=20))
def test_tiles_are_in_proportion_inside_the_frame_and_apart(entries):
    tiles = dict(lay_out([Leaf(path, size, n) for n, (path, size) in enumerate(entries)], Rectangle(0, 0, 3, 2)))
    total = sum(size for _, size in entries)
    areas = {n: tile.width * tile.height for n, tile in tiles.items()}
    assert areas == pytest.approx({n: 6 * size / total for n, (_, size) in enumerate(entries) if size})
    slack = 1e-9
    assert all(min(t.x, t.y) >= 0 and t.x + t.width < 3 + slack and t.y + t.height < 2 + slack for t in tiles.values())
    for a, b in itertools.combinations(tiles.values(), 2):
        across = min(a.x + a.width, b.x + b.width) - max(a.x, b.x)
        down = min(a.y + a.height, b.y + b.height) - max(a.y, b.y)
        assert min(across, down) < slack


def test_equal_tiles_are_squares():
    tiles = [tile for _, tile in lay_out([Leaf((), 1, n) for n in range(6)], Rectangle(0, 0, 3, 2))]
    assert [side for tile in tiles for side in tile[2:]] == pytest.approx([1] * 12)


def test_colours_divide_a_model_below_its_common_prefix():
    modules = [f"model.layers.{layer}.{name}" for layer in range(4) for name in ("attention.q", "attention.k", "mlp")]
    palette = Palette([None, "", *modules])
    assert [palette.of(module) for module in modules] == [1, 1, 1, 2, 2, 2, 3, 3, 3, 4, 4, 4]
    assert palette.of("model") == palette.of(None) == 0


def test_only_unprintable_characters_are_spelled_out():
    assert printable("größe 模型\n\x1b[0m\u202e\udc80") == r"größe 模型\n\x1b[0m\u202e\udc80"
