"""A random Whisper against transformers, through the API and the command."""

import io
import json
import pickle
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import transformers

import rushlight
from rushlight import ExportError, LoadError, RunError, tasks
from rushlight.sdk.cli.app import main
from rushlight.tasks.record import read_fields, reading
from rushlight.tasks.speech import exporting
from rushlight.tasks.speech.decoder import Request
from rushlight.tasks.speech.spectrogram import Spectrogram
from rushlight.tasks.speech.tests import tiny_whisper
from rushlight.tasks.speech.tests.sounds import RATE, babble, encoded
from rushlight.tasks.speech.tests.tiny_whisper import END_ID, IDS
from rushlight.tasks.speech.transcriber import Transcriber


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny whisper")
    model, tokenizer, extractor = tiny_whisper.save(folder / "model")
    tasks.export(folder / "model").save(path := folder / "speech.pte")
    return SimpleNamespace(model=model, tokenizer=tokenizer, extractor=extractor, path=path, task=tasks.load(path))


@pytest.fixture(scope="module")
def english():
    model, tokenizer, extractor = tiny_whisper.build(mels=128, is_multilingual=False, encoder_layers=2)
    task = tasks.load(tasks.export(model, tokenizer=tokenizer, feature_extractor=extractor).buffer)
    return SimpleNamespace(model=model, extractor=extractor, task=task)


def features_of(whisper, samples):
    whole = {"truncation": False, "padding": "longest"} if len(samples) > 3 * RATE else {}
    return whisper.extractor(samples, sampling_rate=RATE, return_tensors="pt", **whole).input_features


@pytest.mark.parametrize("count", [1, 199, 20000, 47500, 47900, 48000, 48001, 48160, 130077])
@pytest.mark.parametrize("block", [999, 10**6])
def test_the_spectrogram_is_that_of_transformers(tiny, english, count, block):
    samples = babble(9)[:count] * np.geomspace(1e-5, 9, count, dtype=np.float32)  # The end sets the start's floor.
    for whisper in tiny, english:
        spectrogram = Spectrogram(np.split(samples, range(block, count, block)), whisper.task._record, io.BytesIO())
        expected = features_of(whisper, samples)
        for start in range(0, max(spectrogram.frames, 1), 250):
            part = expected[..., start : start + 300]
            part = np.pad(part, [(0, 0), (0, 0), (0, 300 - part.shape[2])])
            np.testing.assert_allclose(spectrogram.features(start), part, atol=1e-4)


def assert_same_tokens(whisper, seed, request, **options):
    features = features_of(whisper, babble(1 + seed / 2, seed))
    heard = whisper.task._decoder.read(features.numpy(), request)
    expected = whisper.model.generate(
        features,
        return_timestamps=request.timestamps,
        force_unique_generate_call=True,
        return_dict_in_generate=True,
        output_scores=True,
        **options,
    )
    ids, scores = expected.sequences[0], torch.cat(expected.scores)
    start, answer = ids[: -len(scores)], ids[-len(scores) :]
    assert heard.tokens + [END_ID] * heard.is_complete == answer.tolist()
    assert heard.avg_logprob == pytest.approx(scores.log_softmax(1).gather(1, answer[:, None]).mean().item(), abs=1e-3)
    logits = whisper.model(features, decoder_input_ids=start[None]).logits[0, start == IDS["startoftranscript"]]
    assert heard.no_speech_prob == pytest.approx(logits[0].softmax(0)[IDS["nospeech"]].item(), rel=1e-2)
    return heard, start.tolist()


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    ("language", "translate", "prompt"), [(None, False, []), ("de", True, []), (None, True, [5, 7])]
)
def test_a_window_has_the_tokens_of_transformers(tiny, seed, language, translate, prompt):
    options = {"language": language, "task": "translate" if translate else "transcribe"}
    options |= {"prompt_ids": torch.tensor([IDS["startofprev"], *prompt])} if prompt else {}
    heard, start = assert_same_tokens(tiny, seed, Request(language, translate, prompt, True, lambda: None), **options)
    assert IDS[heard.language] in start


@pytest.mark.parametrize("seed", range(3))
def test_a_distilled_english_model_with_128_mels(english, seed):
    assert_same_tokens(english, seed, Request("en", False, [], True, lambda: None))
    assert english.task.transcribe(babble(1, seed), language="English").language == "en"
    for options in {"language": "de"}, {"translate": True}:
        with pytest.raises(RunError, match="it has en$|only English"):
            english.task.transcribe(babble(1), **options)


def test_without_timestamps_a_short_recording_is_one_segment(tiny):
    samples, times = babble(0.45), list(range(IDS["notimestamps"], tiny.model.config.vocab_size))
    suppress = tiny.model.generation_config.suppress_tokens + times
    (expected,) = tiny.model.generate(features_of(tiny, samples), return_timestamps=False, suppress_tokens=suppress)
    (segment,) = tiny.task.transcribe(samples, timestamps=False).segments
    assert (segment.start, segment.end, segment.tokens) == (0, 0.45, expected.tolist())
    assert segment.text == tiny.tokenizer.decode(expected).strip()


def test_a_long_recording_has_ordered_segments_and_reports_progress(tiny):
    shares = []
    said = tiny.task.transcribe(encoded(babble(8)), progress=shares.append, language="French", prompt="Ada " * 50)
    times = [time for segment in said.segments for time in (segment.start, segment.end)]
    assert (said.duration, said.language) == (8, "fr")
    assert [0, *times, 8] == sorted([0, *times, 8])
    assert times[-1] > 3
    assert shares == sorted(set(shares))
    assert shares[-1] == 1


@pytest.mark.parametrize("count", [1, 300, 10 * RATE])
def test_silence_gives_no_text(tiny, count):
    assert tiny.task.transcribe(np.zeros(count)) == tasks.Transcript("", None, count / RATE, [])


def test_threads_get_their_own_answers(tiny):
    recordings = [babble(5, seed) for seed in range(4)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(tiny.task.transcribe, recordings)) == list(map(tiny.task.transcribe, recordings))


def test_a_pickled_task_gives_the_same_answer(tiny):
    expected = tiny.task.transcribe(babble(2))
    assert pickle.loads(pickle.dumps(tiny.task)).transcribe(babble(2)) == expected


def test_a_call_stops_as_it_runs_or_waits(tiny):
    expected, stop, shares = tiny.task.transcribe(babble(8)), threading.Event(), []
    with pytest.raises(RunError, match="stopped"):
        tiny.task.transcribe(babble(8), stop=stop, progress=lambda share: (shares.append(share), stop.set()))
    assert len(shares) == 1
    answers = iter([False] * 3)
    with tiny.task._turn, pytest.raises(RunError, match="stopped"):
        tiny.task.transcribe(babble(1), stop=SimpleNamespace(is_set=lambda: next(answers, True)))
    assert tiny.task.transcribe(babble(8)) == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"language": "Klingon"}, "no language 'Klingon'; it has de, en, fr"),
        ({"prompt": "a <|translate|>"}, r"special token <\|translate"),
        ({"prompt": [1]}, "prompt to be text"),
        ({"max_seconds": float("nan")}, "above 0"),
        ({"max_seconds": 0.5}, "limit of 0.5 seconds"),
        ({"stop": True}, "threading.Event"),
        ({"progress": True}, "progress to be a function"),
    ],
)
def test_a_wrong_option_is_named(tiny, options, message):
    with pytest.raises(RunError, match=message):
        tiny.task.transcribe(babble(1), **options)


def test_a_file_with_nan_is_refused(tiny):
    with pytest.raises(tasks.AudioError, match="NaN"):
        tiny.task.transcribe(encoded(np.full(500, np.nan), codec="pcm_f32le"))


@pytest.mark.parametrize("value", [None, -1, 10**9, "x", [[1]], {"a": 10**9}])
def test_a_damaged_record_is_refused_or_harmless(tiny, value):
    module = rushlight.load(tiny.path)
    fields, refused = read_fields(module.metadata), set()
    for name in fields:
        try:
            with reading():
                task = Transcriber(module, fields | {name: value})
            task.transcribe(babble(0.3))
        except (LoadError, RunError):
            refused.add(name)
    assert refused >= {"rate", "hop", "fft", "window", "filters", "context", "start", "end", "languages", "tasks"}


def fields_of(monkeypatch, model, tokenizer, extractor, **options):
    monkeypatch.setattr(exporting, "export_own", lambda *arguments: read_fields(arguments[-1]["metadata"]))
    return tasks.export(model, tokenizer=tokenizer, feature_extractor=extractor, **options)


def test_what_a_tuned_model_states_is_its_default(monkeypatch):
    model, *rest = tiny_whisper.build()
    fields = fields_of(monkeypatch, model, *rest, settings={"language": "german", "task": "translate"})
    assert (fields["language"], fields["translates"]) == ("de", True)
    model.generation_config.forced_decoder_ids = [[1, IDS["fr"]], [2, IDS["transcribe"]], [3, IDS["notimestamps"]]]
    expected = fields_of(monkeypatch, model, *rest)
    assert (expected["language"], expected["translates"]) == ("fr", False)
    for name in "lang_to_id", "task_to_id", "no_timestamps_token_id", "prev_sot_token_id":
        delattr(model.generation_config, name)
    assert fields_of(monkeypatch, model, *rest) == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"settings": {"num_beams": 5}}, "num_beams"),
        ({"settings": {"repetition_penalty": 1.2}}, "repetition_penalty=null"),
        ({"settings": {"language": "es"}}, "no language 'es'"),
        ({"settings": {"suppress_tokens": [9999]}}, "wrong tokens"),
        ({"feature_extractor": transformers.WhisperFeatureExtractor(chunk_length=3, dither=0.1)}, "dither"),
        ({"feature_extractor": transformers.WhisperFeatureExtractor()}, "300 frames, not 3000"),
        ({"feature_extractor": transformers.Wav2Vec2FeatureExtractor()}, "Wav2Vec2FeatureExtractor"),
        ({"context": 20}, "option context"),
    ],
)
def test_what_cannot_be_reproduced_is_refused(tiny, options, message):
    with pytest.raises(ExportError, match=message):
        tasks.export(tiny.path.parent / "model", **options)


def test_the_command_writes_each_format(tiny, tmp_path, capsys):
    (talk := tmp_path / "a talk.flac").write_bytes(encoded(babble(4), "flac", "flac"))
    command = ["transcribe", str(tiny.path), str(talk), "--language", "de", "--translate", "--prompt", "Ada"]
    expected = tiny.task.transcribe(talk, language="de", translate=True, prompt="Ada")
    for name, kind in [("a.txt", "text"), ("a.srt", "srt"), ("a.vtt", "vtt"), ("a.json", "json")] * 2:
        assert main([*command, "-o", str(tmp_path / name)]) == main([*command, "--format", kind]) == 0
        assert (tmp_path / name).read_bytes().decode() == capsys.readouterr().out == expected.format(kind)


def test_a_failed_command_leaves_files_alone(tiny, tmp_path, capsys):
    contents = {"talk.wav": encoded(babble(1)), "bad.mp3": b"?", "old.txt": b"Hi\n", "other.json": b"{}"}
    for name, content in contents.items():
        (tmp_path / name).write_bytes(content)
    for recording, output, message in [
        ("bad.mp3", "old.txt", "bad.mp3 is damaged"),
        ("talk.wav", "other.json", "other.json"),
        ("talk.wav", "talk.wav", "give --format"),
    ]:
        assert main(["transcribe", str(tiny.path), str(tmp_path / recording), "-o", str(tmp_path / output)])
        assert message in capsys.readouterr().err
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == contents


def test_the_command_reads_a_pipe_and_needs_no_torch(tiny):
    script = "import sys; sys.modules['torch'] = None; from rushlight.sdk.cli import main; sys.exit(main())"
    content = encoded(babble(1))
    printed = subprocess.check_output(
        [sys.executable, "-c", script, "transcribe", tiny.path, "-", "--json"], input=content
    )
    assert json.loads(printed)["text"] == tiny.task.transcribe(content).text
