import json

import pytest

from rushlight import RunError
from rushlight.tasks import Segment, Transcript


def transcript(*texts):
    segments = [Segment(3599.9996 * i, 3599.9996 * i + 1.5, text, [i], -0.5, 0.0) for i, text in enumerate(texts)]
    return Transcript(" ".join(texts), "de", 3700.0, segments)


def test_each_format():
    said = transcript("Grüß dich.", "1 < 2")
    assert said.format("text") == "Grüß dich.\n1 < 2\n"
    assert said.format("srt") == (
        "1\n00:00:00,000 --> 00:00:01,500\nGrüß dich.\n\n2\n01:00:00,000 --> 01:00:01,500\n1 < 2\n\n"
    )
    assert said.format("vtt") == (
        "WEBVTT\n\n00:00:00.000 --> 00:00:01.500\nGrüß dich.\n\n01:00:00.000 --> 01:00:01.500\n1 &lt; 2\n\n"
    )
    fields = json.loads(said.format("json"))
    assert Transcript(**fields | {"segments": [Segment(**segment) for segment in fields["segments"]]}) == said
    with pytest.raises(RunError, match="text, srt, vtt, json"):
        said.format("ass")


def test_text_stays_text():
    said = transcript("<b>a</b> & {\\an8}\n\n2\r\n0 --> 9\x1b")
    assert said.format("vtt").splitlines()[3:] == ["&lt;b&gt;a&lt;/b&gt; &amp; {\\an8} 2 0 --&gt; 9", ""]
    _, _, line, _ = said.format("srt").splitlines()
    assert f"{line}\n".replace("\u2060", "") == said.format("text") == "<b>a</b> & {\\an8} 2 0 --> 9\n"
    assert not any(markup in line for markup in ("<b", "</", "{\\", "-->"))


def test_silence_gives_no_cue():
    assert [transcript().format(kind) for kind in ("text", "srt", "vtt")] == ["", "", "WEBVTT\n\n"]
