"""The commands' arguments and help. Each imports its work when it is called, so that --help is quick."""

import io
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

import rushlight
from rushlight.sdk.cli import options as o
from rushlight.sdk.cli.messages import say

_TOP = 10

app = typer.Typer(add_completion=False, rich_markup_mode=None, context_settings={"help_option_names": ["-h", "--help"]})


def main(arguments: Sequence[str] | None = None) -> int:
    """Returns the exit status: 1 for a failure or a budget that was passed, and 2 for a mistake in the command."""
    # Python has None for a stream that the caller closed.
    sys.stdin, sys.stdout, sys.stderr = (stream or io.StringIO() for stream in (sys.stdin, sys.stdout, sys.stderr))
    _prepare_output()
    arguments = sys.argv[1:] if arguments is None else arguments
    try:
        return typer.main.get_command(app).main(arguments or ["--help"], "rushlight", standalone_mode=False) or 0
    except typer.TyperException as error:
        say(f"error: {error.format_message()}")
        return error.exit_code
    except (rushlight.Error, OSError) as error:
        say(f"error: {error}")
    except MemoryError:
        say("error: out of memory")
    return 1


def _prepare_output() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            # Windows' console takes any character, but a pipe or a file would get the locale's code page.
            is_code_page = sys.platform == "win32" and not os.environ.get("PYTHONIOENCODING")
            stream.reconfigure(encoding="utf-8" if is_code_page else None, errors="backslashreplace")


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"rushlight {rushlight.__version__}")
        raise typer.Exit


@app.callback()
def _(
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Export PyTorch models, run them, and see where their time, bytes, memory and error go.

    \b
    Examples:
      rushlight export model.py:build -o model.pte
      rushlight run model.pte x.npy -o out.npz
      rushlight profile model.pte --html report.html
    """


@app.command()
def export(
    source: Annotated[
        str, Argument(metavar="SOURCE", help="A .pt2 file, file.py:function, or a model's name or folder.")
    ],
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help="The .pte file to write.")],
    backend: Annotated[str, Option(metavar="NAME", help="native, portable or xnnpack.")] = "native",
    task: Annotated[
        Literal["embed", "rank", "classify", "transcribe", "generate"] | None,
        Option(
            "--task", metavar="TASK", help="embed, rank, classify, transcribe or generate, if the model leaves it open."
        ),
    ] = None,
    max_sizes: o.MaxSizes = None,
    context: Annotated[
        int | None,
        Option(min=2, metavar="N", help="The most tokens: by default the model's limit, or 2048 to generate."),
    ] = None,
    setting: Annotated[
        list[str] | None, Option(metavar="NAME=VALUE", help="Replaces a field of a language model's generation config.")
    ] = None,
    quantize: Annotated[str | None, Option(metavar="MODE", help="int16, int8, int8-static, int4 or auto.")] = None,
    max_error: Annotated[
        float | None,
        Option(metavar="SHARE", help="For auto: how far each output may move, over its norm. 0.01 by default."),
    ] = None,
    keep_float: Annotated[
        list[str] | None, Option(metavar="GLOB", help="Modules that --quantize leaves alone. May be repeated.")
    ] = None,
    calibration: Annotated[
        list[Path] | None,
        Option(
            metavar="FILE",
            help="Real inputs for --quantize: .npy or .npz; for a task, texts or images. May be repeated.",
        ),
    ] = None,
    custom_operator: Annotated[
        list[str] | None, Option(metavar="NAME", help="An operator whose kernel your app supplies. May be repeated.")
    ] = None,
    ignore_state: Annotated[
        list[str] | None, Option(metavar="GLOB", help="Python state on which no result depends. May be repeated.")
    ] = None,
    strip: Annotated[bool, Option("--strip", help="Leave out names and line numbers.")] = False,
    verify: Annotated[bool, Option(help="Check the file against eager PyTorch.")] = True,
    data: Annotated[Path | None, Option(metavar="FILE", help="Write the weights to this .ptd file.")] = None,
    explain: Annotated[bool, Option("--explain", help="List the calls that were left unfused, and why.")] = False,
    json: o.Json = False,
) -> None:
    """Turn a PyTorch model into a .pte file.

    The function takes no arguments and returns (model, inputs) or (model, inputs, kwargs). It and a .pt2 file can
    run code, so use only those that you trust.

    \b
    Examples:
      rushlight export model.pt2 -o model.pte
      rushlight export model.py:build -o model.pte --max-sizes 0=64,1=512
      rushlight export model.py:build -o model.pte --quantize auto --max-error 0.02
      rushlight export model.py:build -o model.pte --quantize int8-static --calibration images.npy
      rushlight export sentence-transformers/all-MiniLM-L6-v2 -o embed.pte
      rushlight export HuggingFaceTB/SmolLM2-135M-Instruct --quantize int8 -o chat.pte
    """
    from rushlight.sdk.cli import exporting

    options = {
        "backend": backend,
        "max_sizes": max_sizes,
        "strip": strip,
        "verify": verify,
        "ignore_state": ignore_state or (),
    }
    options |= {"quantize": quantize, "keep_float": keep_float or (), "custom_operators": custom_operator or ()}
    if max_error is not None:
        options["max_error"] = max_error
    exporting.export(
        source, output, data, calibration or [], task, context, setting or [], options, explain=explain, json=json
    )


@app.command()
def embed(
    model: o.TaskFile,
    file: o.TextFile,
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help="The .npy file to write.")],
    prompt_name: o.PromptName = None,
    prompt: o.Prompt = None,
    dimensions: Annotated[int | None, Option(min=1, metavar="N", help="Keep each vector's first N numbers.")] = None,
    normalize: Annotated[bool, Option("--normalize", help="Then scale each vector to a length of 1.")] = False,
    truncate: o.Truncate = True,
    data: o.Weights = None,
    threads: o.Threads = None,
) -> None:
    """Turn each line of a file into a vector.

    Row i is line i + 1. An empty line has a row too, unless it is at the end.

    \b
    Examples:
      rushlight embed embed.pte notes.txt -o vectors.npy
      rushlight embed embed.pte - --prompt-name query -o queries.npy < questions.txt
    """
    from rushlight.sdk.cli import task_commands as c

    c.check_target(output, [model, file, *(data or [])])
    options = {"prompt_name": prompt_name, "prompt": prompt, "dimensions": dimensions, "normalize": normalize}
    c.embed(rushlight.tasks.load(model, threads=threads, data=data), file, output, options, truncate=truncate)


@app.command()
def rank(
    model: o.TaskFile,
    query: Annotated[str, Argument(metavar="QUERY", help="What to look for.")],
    file: o.TextFile,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE", help="Also write every line's score to a .npy file.")
    ] = None,
    top: Annotated[int, Option(min=0, metavar="N", help="How many lines to print; 0 for all.")] = _TOP,
    prompt_name: o.PromptName = None,
    prompt: o.Prompt = None,
    truncate: o.Truncate = True,
    data: o.Weights = None,
    threads: o.Threads = None,
    json: o.Json = False,
) -> None:
    """Find the lines of a file that best answer a query.

    Prints a score, a line's number and its text, best first.

    \b
    Examples:
      rushlight rank rank.pte "Where do otters sleep?" notes.txt --top 3
    """
    from rushlight.sdk.cli import task_commands as c

    c.check_target(output, [model, file, *(data or [])])
    task, options = (
        rushlight.tasks.load(model, threads=threads, data=data),
        {"prompt_name": prompt_name, "prompt": prompt},
    )
    c.rank(task, query, file, output, options, top=top, truncate=truncate, json=json)


@app.command()
def classify(
    model: o.TaskFile,
    inputs: Annotated[
        list[Path] | None,
        Argument(metavar="INPUTS", help="Images or folders of them; or files of a text on each line."),
    ] = None,
    text: Annotated[list[str] | None, Option(metavar="TEXT", help="In place of files. May be repeated.")] = None,
    top: Annotated[int, Option(min=0, metavar="N", help="How many labels to print for each; 0 for all.")] = 5,
    truncate: o.Truncate = True,
    data: o.Weights = None,
    threads: o.Threads = None,
    json: o.Json = False,
) -> None:
    """Label images, or the lines of a file.

    Prints a line for each: the input, and then labels and their probabilities, best first.

    \b
    Examples:
      rushlight classify resnet.pte cat.jpg photos/ --top 1
      rushlight classify sentiment.pte reviews.txt --json
      rushlight classify sentiment.pte --text "I loved it."
    """
    from rushlight.sdk.cli import task_commands as c

    task = rushlight.tasks.load(model, threads=threads, data=data)
    c.classify(task, inputs or [], text or [], top=top, truncate=truncate, json=json)


@app.command()
def run(
    model: o.Program,
    inputs: Annotated[
        list[Path] | None, Argument(metavar="INPUTS", help="A .npy file for each input, or one .npz.")
    ] = None,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE", help="A .npz or .npy file to write.")
    ] = None,
    method: o.Method = None,
    data: o.Data = None,
    threads: o.Threads = None,
    timeout: o.Timeout = None,
    rtol: Annotated[float, Option(min=0, metavar="X", help="The relative tolerance of test cases.")] = 1e-4,
    atol: Annotated[float, Option(min=0, metavar="X", help="The absolute tolerance of test cases.")] = 1e-5,
    max_error: o.MaxError = None,
    top: o.Top = _TOP,
    json: o.Json = False,
) -> None:
    """Run a model, or check the test cases of a bundled one.

    The arrays of a .npz file go to the inputs of the same names, or by position if they are arr_0, arr_1...

    \b
    Examples:
      rushlight run model.pte a.npy b.npy -o out.npz
      rushlight run model.pte inputs.npz --method encode
      rushlight run model.bpte
    """
    from rushlight.sdk.cli import commands as c

    subject = c.open_model(model, method, data, threads, timeout)
    if subject.cases is not None and not inputs and not output:
        c.check(subject, rtol, atol, c.Limits(error=max_error), c.Output(json, top))
    elif max_error is not None:
        raise typer.BadParameter("only a .bpte file's test cases have expected outputs", param_hint="'--max-error'")
    else:
        c.run(subject, inputs or [], output, c.Output(json))


@app.command()
def generate(
    model: Annotated[Path, Argument(metavar="MODEL", help="The .pte file of a language model.")],
    prompt: Annotated[str | None, Argument(metavar="PROMPT", help="Without one, each line of input is a turn.")] = None,
    system: Annotated[str | None, Option(metavar="TEXT", help="A system message, which goes first.")] = None,
    max_tokens: Annotated[int | None, Option(min=0, metavar="N", help="The longest that an answer may be.")] = None,
    temperature: Annotated[float | None, Option(min=0, metavar="X", help="0 always takes the likeliest token.")] = None,
    top_k: Annotated[int | None, Option(min=0, metavar="N", help="Sample among the N likeliest tokens.")] = None,
    top_p: Annotated[float | None, Option(metavar="X", help="Sample among the likeliest that add up to X.")] = None,
    min_p: Annotated[float | None, Option(metavar="X", help="Leave out tokens below X times the likeliest.")] = None,
    repetition_penalty: Annotated[float | None, Option(metavar="X", help="Above 1, repeats are less likely.")] = None,
    presence_penalty: Annotated[float | None, Option(metavar="X", help="Lowers a used token's logit by X.")] = None,
    frequency_penalty: Annotated[float | None, Option(metavar="X", help="The same, for each use.")] = None,
    logit_bias: Annotated[list[str] | None, Option(metavar="ID=X", help="Add X to a logit. May be repeated.")] = None,
    logprobs: Annotated[
        int | None, Option(min=0, metavar="N", help="With --json, log-probabilities of N tokens.")
    ] = None,
    seed: Annotated[int | None, Option(min=0, metavar="N", help="Makes sampling repeatable.")] = None,
    stop: Annotated[list[str] | None, Option(metavar="TEXT", help="Also stop here. May be repeated.")] = None,
    json_schema: Annotated[str | None, Option(metavar="JSON|FILE", help="A schema for the answer to satisfy.")] = None,
    tools: Annotated[str | None, Option(metavar="JSON|FILE", help="A list of tools. Calls are printed.")] = None,
    variable: Annotated[
        list[str] | None, Option(metavar="NAME=VALUE", help="For the chat template: JSON or text. May be repeated.")
    ] = None,
    speculate: Annotated[bool, Option(help="Guess tokens from the text so far. It changes only the speed.")] = True,
    data: o.Weights = None,
    threads: o.Threads = None,
    timeout: o.Timeout = None,
    json: Annotated[bool, Option("--json", help="Print the text, the token ids and the speeds as JSON.")] = False,
) -> None:
    """Generate text with a language model.

    A model with no chat template continues the prompt. Text that is piped in goes before the prompt. The defaults are
    those of the model's generation_config.json, and otherwise a temperature of 0.7 and a top-p of 0.95.

    \b
    Examples:
      rushlight generate chat.pte "Why is the sky blue?" --max-tokens 64 --temperature 0
      rushlight generate chat.pte "Summarize this." < notes.txt
      rushlight generate chat.pte "Describe a cat." --json-schema pet.json
      rushlight generate chat.pte --system "Answer in French." --variable enable_thinking=false
    """
    from rushlight import text
    from rushlight.sdk.cli import generating
    from rushlight.sdk.cli import generation_options as g

    if prompt is None and tools is not None:
        raise typer.BadParameter("it needs a prompt, since a conversation here runs no tool", param_hint="--tools")
    if logprobs is not None and not json:
        raise typer.BadParameter("they are printed only with --json", param_hint="--logprobs")
    options = {
        "max_tokens": max_tokens,
        "temperature": temperature,
        "top_k": top_k,
        "top_p": top_p,
        "min_p": min_p,
        "repetition_penalty": repetition_penalty,
        "presence_penalty": presence_penalty,
        "frequency_penalty": frequency_penalty,
        "logit_bias": g.biases(logit_bias or []),
        "logprobs": logprobs,
        "seed": seed,
        "stop": stop or (),
        "json_schema": g.json_in(json_schema, "--json-schema"),
        "tools": g.json_in(tools, "--tools"),
        "template_variables": g.variables(variable or []),
        "speculate": speculate,
        "timeout": timeout,
    }
    loaded = text.load(model, threads=threads, data=data)
    if prompt is None:
        generating.converse(loaded, system, options, json)
    else:
        generating.answer_once(loaded, system, generating.with_piped_text(prompt), options, json)


@app.command()
def transcribe(
    model: Annotated[Path, Argument(metavar="MODEL", help="The .pte file of Whisper.")],
    recording: Annotated[Path, Argument(metavar="RECORDING", help="A file of audio or video, or - for stdin.")],
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE", help="A .txt, .srt, .vtt or .json file to write.")
    ] = None,
    kind: Annotated[
        Literal["text", "srt", "vtt", "json"] | None,
        Option("--format", help="By default what the output's name says, or text."),
    ] = None,
    language: Annotated[str | None, Option(metavar="NAME", help="Such as de or German, in place of detection.")] = None,
    translate: Annotated[bool, Option("--translate", help="Write in English, whatever is spoken.")] = False,
    prompt: Annotated[str | None, Option(metavar="TEXT", help="Names and words in the spelling you want.")] = None,
    timestamps: Annotated[bool, Option(help="Without them, each window is one segment.")] = True,
    data: Annotated[list[Path] | None, Option(metavar="FILE", help="A .ptd file of weights. May be repeated.")] = None,
    threads: o.Threads = None,
    json: Annotated[bool, Option("--json", help="The same as --format json.")] = False,
) -> None:
    """Write down what is said in a recording.

    \b
    Examples:
      rushlight transcribe speech.pte talk.mp3
      rushlight transcribe speech.pte film.mp4 -o film.srt
      rushlight transcribe speech.pte rede.wav --language de --translate --json
    """
    from rushlight.sdk.cli import transcribing

    if json and kind not in (None, "json"):
        raise typer.BadParameter(f"it can't go with --format {kind}", param_hint="'--json'")
    options = {"language": language, "translate": translate or None, "prompt": prompt, "timestamps": timestamps}
    transcribing.transcribe(model, data, threads, recording, output, "json" if json else kind, options)


@app.command()
def serve(
    models: Annotated[list[Path], Argument(metavar="MODEL", help="A .pte file. Its stem is the model's name.")],
    host: Annotated[str, Option(metavar="ADDRESS", help="Any but loopback needs an API key.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, metavar="N", help="0 takes a free one.")] = 8000,
    api_key: Annotated[
        str | None, Option(metavar="KEY", envvar="RUSHLIGHT_API_KEY", help="What clients must send as a bearer token.")
    ] = None,
    allow_origin: Annotated[
        list[str] | None, Option(metavar="URL", help="A site whose pages may use the server. May be repeated.")
    ] = None,
    max_queue: Annotated[int, Option(min=1, metavar="N", help="The most answers that run or wait.")] = 256,
    max_audio_seconds: Annotated[int, Option(min=1, metavar="N", help="The longest recording.")] = 1800,
    cache_tokens: Annotated[
        int | None, Option(min=1, metavar="N", help="The tokens that a language model's answers may hold together.")
    ] = None,
    threads: o.Threads = None,
) -> None:
    """Serve models over HTTP, in OpenAI's protocol.

    It takes language models, and those that embed, rank or transcribe. SIGTERM and Ctrl-C let running requests end.

    \b
    Examples:
      rushlight serve chat.pte embed.pte speech.pte
      RUSHLIGHT_API_KEY=... rushlight serve chat.pte --host 0.0.0.0
    """
    from rushlight.sdk.cli import serving
    from rushlight.sdk.serve.settings import Limits, Settings

    settings = Settings(api_key, allow_origin or (), Limits(max_queue, max_audio_seconds))
    serving.serve(models, host, port, settings, threads, cache_tokens)


@app.command()
def inspect(
    model: o.Program,
    method: Annotated[str | None, Option(metavar="NAME", help="Show only this method.")] = None,
    data: o.Data = None,
    max_size: o.MaxSize = None,
    max_memory: o.MaxPlanned = None,
    top: o.Top = _TOP,
    json: o.Json = False,
) -> None:
    """Show methods, operators, delegates and the memory plan.

    Takes any ExecuTorch program, and says why if it cannot run here.

    \b
    Examples:
      rushlight inspect model.pte
      rushlight inspect model.pte --json
    """
    from rushlight.sdk.cli import commands as c

    c.inspect(c.open_model(model, method, data), c.Limits(max_size, max_memory), c.Output(json, top))


@app.command()
def size(
    model: o.Program,
    html: o.Html = None,
    timeout: o.Timeout = None,
    max_size: o.MaxSize = None,
    max_memory: o.MaxPlanned = None,
    top: o.Top = _TOP,
    json: o.Json = False,
) -> None:
    """Show bytes by module, dtype and segment.

    Only --html runs the model, for its timeline.

    \b
    Examples:
      rushlight size model.pte --html report.html
      rushlight size model.pte --max-size 12MB
    """
    from rushlight.sdk.cli import commands as c

    c.size(c.Model(model, timeout=timeout), html, c.Limits(max_size, max_memory), c.Output(json, top))


@app.command()
def profile(
    model: o.Program,
    inputs: o.Inputs = None,
    sizes: o.Sizes = None,
    method: o.Method = None,
    data: o.Data = None,
    threads: o.Threads = None,
    timeout: o.Timeout = None,
    runs: o.Runs = None,
    html: o.Html = None,
    perfetto: Annotated[Path | None, Option(metavar="FILE", help="Write a JSON trace for Perfetto.")] = None,
    etdump: Annotated[Path | None, Option(metavar="FILE", help="Write an ETDump.")] = None,
    debug_buffer: Annotated[
        Path | None, Option(metavar="FILE", help="With --etdump: record one run, and write its tensors here.")
    ] = None,
    recorded: Annotated[Path | None, Option("--from", metavar="FILE", help="Read this ETDump and run nothing.")] = None,
    max_size: o.MaxSize = None,
    max_memory: o.MaxPlanned = None,
    max_latency: o.MaxLatency = None,
    top: o.Top = _TOP,
    json: o.Json = False,
) -> None:
    """Show time by module and operator.

    \b
    Examples:
      rushlight profile model.pte --html report.html
      rushlight profile model.pte x.npy --perfetto trace.json
      rushlight profile model.pte --from phone.etdp
    """
    if recorded and (inputs or sizes or etdump or runs or threads):
        raise typer.BadParameter("it takes no inputs, --sizes, --etdump, --runs or --threads", param_hint="'--from'")
    if debug_buffer and not etdump:
        raise typer.BadParameter("it needs --etdump too", param_hint="'--debug-buffer'")
    from rushlight.sdk.cli import commands as c

    subject = c.open_model(model, method, data, threads, timeout)
    files = c.ProfileFiles(html, perfetto, etdump, debug_buffer)
    limits = c.Limits(max_size, max_memory, max_latency)
    c.profile(subject, recorded or c.Workload(inputs or [], sizes, runs), files, limits, c.Output(json, top))


@app.command()
def compare(
    a: Annotated[Path, Argument(metavar="A", help="The reference program.")],
    b: Annotated[Path, Argument(metavar="B", help="The changed program, which budgets apply to.")],
    inputs: o.Inputs = None,
    sizes: o.Sizes = None,
    method: o.Method = None,
    data: Annotated[
        list[Path] | None, Option(metavar="FILE", help="A .ptd file of weights: once for both, or once for each.")
    ] = None,
    data_a: Annotated[list[Path] | None, Option(metavar="FILE", help="One for A alone. May be repeated.")] = None,
    data_b: Annotated[list[Path] | None, Option(metavar="FILE", help="One for B alone. May be repeated.")] = None,
    threads: o.Threads = None,
    timeout: o.Timeout = None,
    runs: o.Runs = None,
    html: o.Html = None,
    max_size: o.MaxSize = None,
    max_memory: o.MaxPlanned = None,
    max_latency: o.MaxLatency = None,
    max_error: o.MaxError = None,
    top: o.Top = _TOP,
    json: o.Json = False,
) -> None:
    """Show the change in size, memory, time and output.

    Goes module by module, and says where error first grows.

    \b
    Examples:
      rushlight compare before.pte after.pte x.npy --html report.html
      rushlight compare before.pte after.pte --max-error 1e-4
    """
    data = data or []
    if len(data) > 2:
        raise typer.BadParameter("give more than two files as --data-a and --data-b", param_hint="'--data'")
    from rushlight.sdk.cli import commands as c

    first = c.open_model(a, method, data[:1] + (data_a or []), threads, timeout)
    second = c.open_model(b, method, data[-1:] + (data_b or []), threads, timeout)
    limits = c.Limits(max_size, max_memory, max_latency, max_error)
    c.compare(first, second, c.Workload(inputs or [], sizes, runs), html, limits, c.Output(json, top))


@app.command()
def bench(
    model: o.Program,
    inputs: o.Inputs = None,
    sizes: o.Sizes = None,
    method: o.Method = None,
    data: o.Data = None,
    threads: o.Threads = None,
    timeout: o.Timeout = None,
    runs: o.Runs = None,
    max_size: o.MaxSize = None,
    max_memory: o.MaxPeak = None,
    max_latency: o.MaxLatency = None,
    json: o.Json = False,
) -> None:
    """Measure latency, time to first result and peak memory.

    \b
    Examples:
      rushlight bench model.pte --threads 1
      rushlight bench model.pte x.npy --max-latency 5ms --max-memory "64 MiB"
    """
    from rushlight.sdk.cli import commands as c

    limits = c.Limits(max_size, max_memory, max_latency)
    subject = c.open_model(model, method, data, threads, timeout)
    c.bench(subject, c.Workload(inputs or [], sizes, runs), limits, c.Output(json))


@app.command()
def paths(
    name: Annotated[
        Literal["include", "lib", "cmake", "pkgconfig"] | None,
        Argument(metavar="NAME", help="Print one folder alone: include, lib, cmake or pkgconfig."),
    ] = None,
    json: o.Json = False,
) -> None:
    """Show where the C headers and the shared library are.

    \b
    Examples:
      rushlight paths
      cmake -B build -Drushlight_DIR="$(rushlight paths cmake)"
      export PKG_CONFIG_PATH="$(rushlight paths pkgconfig)"
    """
    from rushlight.sdk.cli.paths import show

    show(name, json=json)
