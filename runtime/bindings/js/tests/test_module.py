"""Inputs, state, errors and freeing."""

import functools
import json
import time

import numpy as np
import pytest
import torch
from torch import nn

import rushlight
from rushlight import LoadError, RunError
from rushlight.runtime.bindings.js.tests.hosts import in_browser
from rushlight.schema import container
from rushlight.tools.tests.checkout import CHECKOUT, run

GOLDEN, CORPUS = CHECKOUT / "test_models/golden/0.6.0", CHECKOUT / "test_models/upstream"
X, MASK = np.arange(6, dtype=np.float32).reshape(2, 3), np.array([True, False, True])


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(3))

    def forward(self, x, mask):
        self.total += x.sum(0)
        return {"masked": x * mask, "total": self.total.clone(), "noise": torch.rand(2)}


@functools.cache
def counter():
    inputs, sizes = (torch.tensor(X), torch.tensor(MASK)), ({0: torch.export.Dim("n", min=1, max=8)}, None)
    return rushlight.export(Counter(), inputs, dynamic_shapes=sizes, metadata={'a "b"\n': "é\0🙂"}).buffer


@functools.cache
def endless():
    def count(x):
        return torch.while_loop(lambda x: x.sum() > 0, lambda x: (x.abs(),), (x,))

    return rushlight.export(count, torch.zeros(2)).buffer


def assert_works(host):
    np.testing.assert_array_equal(host.load(counter()).run("forward", [X, MASK])[0], X * MASK)


def test_the_example_of_the_manual(app):
    model = nn.Sequential(nn.Linear(16, 4))
    rushlight.export(model, torch.zeros(1, 16)).save(app / "model.pte")
    example = (CHECKOUT / "docs/web.md").read_text().split("```js\n")[1].split("```")[0]
    # The process ends though the module is not freed.
    source = example.replace("module.free();", "") + "console.log(JSON.stringify([[...y.data], y.shape]))"
    printed = run("node", "--input-type=module", "--eval", source, cwd=app).splitlines()[-1]
    assert json.loads(printed) == [model[0].bias.tolist(), [1, 4]]


def test_the_signature_and_the_metadata_are_pythons(host):
    module, native = host.load(counter()), rushlight.load(counter())
    assert (module["methods"], module["metadata"]) == (native.methods, native.metadata)
    for ours, theirs in zip(module.signature().values(), vars(native.signature()).values(), strict=True):
        assert [(each["name"], each["dtype"], tuple(each["shape"])) for each in ours] == [
            (each.name, each.dtype, each.shape) for each in theirs
        ]
    assert module.signature()["inputs"][0]["ranges"] == [[1, 8], [3, 3]]
    with pytest.raises(RunError, match='there is no method "back"; the program has "forward"'):
        module.signature("back")


def test_inputs_go_by_name_and_may_be_views_that_are_then_changed(host):
    call = """(module) => {
        const whole = new Float32Array([9, 1, 2, 3, 9]);
        const x = { data: whole.subarray(1, 4), shape: [1, 3] };
        const outputs = module.run("forward", { mask: { data: Uint8Array.of(1, 0, 1), shape: [3] }, x });
        whole.fill(7);
        return outputs;
    }"""
    assert host(call, host.load(counter()))[0].tolist() == [[1, 0, 3]]


def test_state_is_kept_reset_and_shared_with_python(host):
    module, native = host.load(counter()), rushlight.load(counter())

    def totals():
        return module.run("forward", [X, MASK])[1].tolist()

    assert [totals(), totals()] == [[3, 5, 7], [6, 10, 14]]
    native.restore(module.snapshot())
    module.reset()
    assert totals() == [3, 5, 7]
    native(X, MASK)
    module.restore(native.snapshot())
    assert totals() == [12, 20, 28]
    with pytest.raises(RunError, match="snapshot"):
        module.restore(native.snapshot()[:-1])


def test_random_numbers_are_the_hosts_until_a_seed_makes_them_torchs(host):
    module, other = host.load(counter()), host.load(counter())
    assert module.run("forward", [X, MASK])[2].tolist() != other.run("forward", [X, MASK])[2].tolist()
    module.seed(5)
    torch.manual_seed(5)
    assert module.run("forward", [X, MASK])[2].tolist() == torch.rand(2).tolist()


def test_an_input_that_the_model_changes_is_written_back(host):
    module = host.load(rushlight.export(lambda x, y: x.add_(y) * 2, (torch.zeros(2, 3), torch.ones(2, 3))).buffer)
    x, [doubled] = host("async (module, x, y) => [x, await module.run('forward', [x, y])]", module, X, X + 1)
    assert (x.tolist(), doubled.tolist()) == ((2 * X + 1).tolist(), (4 * X + 2).tolist())
    with pytest.raises(RunError, match="shares memory with input 1"):
        host("(module, x) => module.run('forward', [x, x])", module, X)


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (
            "{ data: new Float32Array(27), shape: [9, 3] }",
            r"input 0 \(x\): expected float32\[1..8, 3\], got float32\[9, 3\]",
        ),
        ("{ data: new Float64Array(3), shape: [1, 3] }", r"got float64\[1, 3\]"),
        ("{ data: new Float32Array(2), shape: [1, 3] }", r"the shape \[1, 3\] takes 3 numbers, got 2"),
        ("{ data: new Float32Array(0), shape: [2 ** 32, 0] }", "input 0"),
        ("{ data: new Float32Array(3), shape: [-1, -3] }", r"expected a shape .* got \[-1, -3\]"),
        ("{ data: new Float32Array(3), shape: [1n, 3n] }", r"expected a shape .* got \[1n, 3n\]"),
        ("{ data: new Float32Array(3), dims: [1, 3] }", "expected a shape .* got undefined"),
        ("{ data: new Float32Array(1), shape: Array(17).fill(1) }", "at most 16"),
        ("{ data: [1, 2, 3], shape: [1, 3] }", "expected a typed array as data, got Array"),
        ("{ data: new Float32Array(3), shape: [1, 3], dtype: 'int64' }", 'that holds "int64"'),
        ("new Float32Array(3)", "expected a tensor, as { data, shape }, got Float32Array"),
        ("undefined", "got undefined"),
        ("1.5", r"expected float32\[1..8, 3\]"),
    ],
)
def test_a_bad_input_is_explained(node, x, message):
    module = node.load(counter())
    with pytest.raises(RunError, match=message):
        node(f"(module, mask) => module.run('forward', [{x}, mask])", module, MASK)
    assert module.run("forward", [X, MASK])[1].tolist() == [3, 5, 7]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([[X]], "expected 2 inputs, got 1"),
        ([{"x": X, "musk": MASK}], r"expected the inputs \[x, mask\], got \[x, musk\]"),
        ([[X, np.full(3, 2, np.uint8).view(bool)]], "0 or 1"),
        ([[X, MASK], {"timeout": 1}], 'there is no option "timeout"; there are timeoutSeconds'),
    ],
)
def test_a_bad_call_is_explained(node, arguments, message):
    with pytest.raises(RunError, match=message):
        node.load(counter()).run("forward", *arguments)


def test_a_failure_in_a_kernel_names_the_module(host):
    arrays = np.load(GOLDEN / "tokens.npz")
    ids, x = (arrays[name] for name in arrays if name.startswith("in"))
    with pytest.raises(RunError, match=r"in module table \(Embedding\)"):
        host.load((GOLDEN / "tokens.pte").read_bytes()).run("forward", {"ids": ids + 1, "x": x})


def test_a_run_leaves_the_page_free_and_ends_at_its_timeout_or_when_freed(host):
    module, x = host.load(endless()), np.ones(2, np.float32)
    with pytest.raises(RunError, match="timed out"):
        module.run("forward", [x], timeoutSeconds=0.05)
    assert module.run("forward", [-x])[0].tolist() == [-1, -1]
    with pytest.raises(RunError, match="has been freed"):
        host("(module, x) => { setTimeout(() => module.free(), 100); return module.run('forward', [x]) }", module, x)
    module.free()
    with pytest.raises(RunError, match="has been freed"):
        module.reset()


def test_threads_are_started_and_ended(chromium, browser):
    def workers():
        [page] = [page for context in browser.contexts for page in context.pages if page.url.endswith("/blank.html")]
        page.wait_for_timeout(50)
        return len(page.workers)

    def wait_for(count):
        deadline = time.monotonic() + 120
        while workers() != count:
            assert time.monotonic() < deadline

    wait_for(0)
    module = chromium.load(counter(), threads=3)
    wait_for(3)
    module.free()
    wait_for(0)


def test_a_freed_module_gives_its_memory_back(host):
    """WebKit has room for about twenty at a time."""
    for _ in range(60):
        module = host.load(counter(), threads=2)
        module.run("forward", [X, MASK])
        module.free()
    assert_works(host)


def test_only_an_isolated_page_has_threads(any_host):
    assert any_host.load(counter(), threads=2)["threads"] == (1 if any_host.name == "older_chromium" else 2)


def test_an_isolated_page_that_still_cannot_share_memory_has_one_thread(app):
    with in_browser("webkit", app, as_safari=False) as page:
        assert page("() => [crossOriginIsolated, typeof SharedArrayBuffer]") == [True, "undefined"]
        assert page.load(counter(), threads=2)["threads"] == 1
        assert_works(page)


def test_a_damaged_file_is_refused_with_pythons_message(host):
    file = (GOLDEN / "images.pte").read_bytes()
    flipped = [file[:at] + bytes([file[at] ^ 16]) + file[at + 1 :] for at in range(5, len(file), 3001)]
    for damaged in b"", b"<!doctype html><title>Not found</title>", file[:-100], *flipped:
        with pytest.raises(LoadError) as native:
            rushlight.load(damaged)
        with pytest.raises(LoadError) as ours:
            host.load(damaged)
        assert str(ours.value) == f"the file: {native.value}"
    assert_works(host)


def test_a_file_that_is_too_large_is_refused_unread(host, app):
    with (app / "huge.pte").open("wb") as file:
        file.truncate(5 * 2**30)
    with pytest.raises(LoadError, match="huge.pte: its 5368709120 bytes are more than WebAssembly's address space"):
        host.load("huge.pte")
    assert_works(host)


def with_spare_arenas(*sizes):
    file = container.read_program(CORPUS / "mlp/model.pte")
    file.program.execution_plan[0].non_const_buffer_sizes += sizes
    return b"".join(container.pack_program(file.program, [[segment] for segment in file.segments]))


@pytest.mark.parametrize(
    ("sizes", "message"), [([2**32 + 64], "more than the address space"), ([2**31 - 10**5] * 2, "memory has no room")]
)
def test_a_program_that_needs_too_much_memory_is_refused(host, sizes, message):
    with pytest.raises(LoadError, match=message):
        host.load(with_spare_arenas(*sizes))
    assert_works(host)


def test_memory_past_two_gigabytes_is_reached(host):
    """JavaScript takes those addresses for negative numbers."""
    arrays = np.load(CORPUS / "mlp/io.npz")
    module = host.load(with_spare_arenas(15 * 10**8, 15 * 10**8))
    np.testing.assert_allclose(module.run("forward", [arrays["forward/0/in0"]]), [arrays["forward/0/out0"]], atol=1e-5)
    with pytest.raises(RunError, match=r"got float32\[100000\]"):
        module.run("forward", [np.zeros(100_000, np.float32)])


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("absent.pte", {}, "absent.pte: .*(404|no such file)"),
        (7, {}, "expected a URL, bytes, a Blob or a Response, got 7"),
        (None, {}, "got null"),
        ("external_constants", {}, r"separate \.ptd file; pass that file as `data`"),
        ("mlp", {"memoryLimit": 100}, "over the memory limit of 100"),
        ("mlp", {"threads": 0}, "expected threads to be a whole number of 1 or more, got 0"),
        ("mlp", {"thread": 1}, 'there is no option "thread"'),
        ("mlp", {"data": b"nothing of the kind"}, r"data\[0\]: "),
    ],
)
def test_a_bad_load_is_explained(host, source, options, message):
    path = CORPUS / str(source) / "model.pte"
    with pytest.raises(LoadError, match=message):
        host.load(path.read_bytes() if path.exists() else source, **options)


@pytest.mark.parametrize(
    "source", ["'padded.pte'", "url", "new URL(url)", "await fetch(url)", "await (await fetch(url)).blob()", "buffer"]
)
def test_each_kind_of_source_loads_with_progress(host, app, site, source):
    (app / "padded.pte").write_bytes(rushlight.export(nn.Linear(1500, 1500), torch.ones(1, 1500)).buffer)
    call = f"""async (site) => {{
        const url = String(new URL("padded.pte", globalThis.location ?? site));
        const [buffer, seen] = [await (await fetch(url)).arrayBuffer(), []];
        const onProgress = ({{ loaded, total }}) => seen.push([loaded, total]);
        const module = await rushlight.load({source}, {{ onProgress }});
        return [module, seen, buffer.byteLength];
    }}"""
    module, seen, size = host(call, f"{site}/")
    assert (module["methods"], seen[-1], size) == (["forward"], [size, size], (app / "padded.pte").stat().st_size)
    assert seen == sorted(seen)
    assert seen[0][0] < size


def test_files_may_have_the_same_name(host):
    call = """async (program, weights) => {
        const module = await rushlight.load(new File([program], "blob"), { data: new File([weights], "blob") });
        return [module, module.methods];
    }"""
    files = [(GOLDEN / f"portable.{kind}").read_bytes() for kind in ("pte", "ptd")]
    assert host(call, *files)[1] == ["forward"]


def test_a_worker_that_is_held_back_fails_the_load(chromium):
    call = """async (file) => {
        const real = { Worker, setTimeout };
        let workers = 0;
        globalThis.Worker = function (...args) {
            return ++workers === 1 ? new real.Worker(...args) : { postMessage() {}, terminate() {} };
        };
        globalThis.setTimeout = (callback, delay) => real.setTimeout.call(globalThis, callback, delay / 100);
        return rushlight.load(file, { threads: 2 }).finally(() => Object.assign(globalThis, real));
    }"""
    with pytest.raises(LoadError, match="the workers did not start in 60 seconds"):
        chromium(call, counter())
    assert_works(chromium)


def test_a_load_can_be_given_up(host):
    call = """async () => {
        const controller = new AbortController();
        const stalled = new Response(new ReadableStream({ start: (stream) => stream.enqueue(new Uint8Array(9)) }));
        const options = { signal: controller.signal, onProgress: () => controller.abort() };
        return rushlight.load(stalled, options).catch((error) => error.name);
    }"""
    assert host(call) == "AbortError"
