from hypothesis import given
from hypothesis import strategies as st

from rushlight.text.stopping import StopFilter


@given(st.lists(st.text("ab", max_size=4)), st.sets(st.text("ab", min_size=1, max_size=4), max_size=3))
def test_the_text_ends_before_the_first_stop_however_it_is_cut_into_pieces(pieces, stops):
    expected, has_stop = "", False
    for piece in pieces:
        expected += piece
        if has_stop := any(stop in expected for stop in stops):
            expected = min((expected.split(stop)[0] for stop in stops), key=len)
            break
    stream = StopFilter(stops)
    assert "".join(map(stream.add, pieces)) + stream.finish() == expected
    assert stream.has_stopped == has_stop
