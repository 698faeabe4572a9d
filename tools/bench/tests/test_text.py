from rushlight.tools.bench.tests.tables import rows_of
from rushlight.tools.bench.text import conversations
from rushlight.tools.bench.text.llama_cpp import LlamaCpp
from rushlight.tools.bench.text.report import Race, quality_table, speed_table


def test_each_of_llama_cpps_types_is_held_against_its_mode_and_the_memory():
    rates = {"default": (900, 100), "F32": (300, 50), "BF16": (450, 80)}
    seconds = {
        f"{name} {phase}": [1 / rate] * 2
        for name, each in rates.items()
        for phase, rate in zip(("prefill", "decode"), each, strict=True)
    }
    sizes = {"default": 200e6, "F32": 400e6, "BF16": 200e6}
    assert rows_of(speed_table([Race(2, seconds, {"default": 300e6}, 40e9)], sizes))[2:5] == [
        ["2", "rushlight default", "900", "100", "50%", "200.0", "300.0"],
        ["2", "llama.cpp F32", "300 (3.00×)", "50 (2.00×)", "50%", "400.0", ""],
        ["2", "llama.cpp BF16", "450 (2.00×)", "80 (1.25×)", "40%", "200.0", ""],
    ]


def test_each_conversation_is_held_against_what_was_raced():
    rates = {"one": 200, "many": 600, "their many": 400, "schema": 190, "no schema": 200}
    rounds = [conversations.Round({}, 0.9, 6), conversations.Round({}, 0.9, 5)]
    report = conversations.report(2, {name: [1 / rate] * 2 for name, rate in rates.items()}, rounds)
    assert rows_of(report)[2:5] == [
        ["Eight conversations, in all", "One conversation", "600", "200", "3.00×"],
        ["Eight conversations, in all", "llama.cpp with eight sequences", "600", "400", "1.50×"],
        ["With a JSON schema", "No schema", "190", "200", "0.95×"],
    ]
    assert report.endswith("11 of 12 answers with the schema were valid. 90% of the copy's tokens were the passage's.")


def test_perplexity_is_given_as_the_change_from_float32():
    assert rows_of(quality_table({"int4": (90e6, 22), "Q4_0": (91e6, 25)}, 20))[2:] == [
        ["rushlight int4", "90.0", "+10.0%"],
        ["llama.cpp Q4_0", "91.0", "+25.0%"],
    ]


def test_a_folder_that_lacks_programs_has_them_named(tmp_path):
    for name in "llama-bench", "llama-quantize":
        (tmp_path / name).touch()
    assert LlamaCpp(tmp_path).missing_programs() == ["llama-batched-bench", "llama-imatrix", "llama-perplexity"]
