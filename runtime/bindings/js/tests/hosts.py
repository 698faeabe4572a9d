"""Node and browsers, in which a test calls JavaScript with NumPy's arrays, and gets rushlight's own errors back."""

import base64
import contextlib
import json
import shutil
import subprocess

import numpy as np

import rushlight
from rushlight.tools.devkit.browsers import visiting
from rushlight.tools.devkit.pages import ISOLATION, serve

# In milliseconds. A busy machine must not fail a test.
PATIENCE = 180_000


class Model:
    """Stands for a loaded file. Calling a method calls it there, with any keywords as its options."""

    def __init__(self, host, index):
        self.host, self.index = host, index

    def __getitem__(self, field):
        return self.host("(model, field) => model[field]", self, field)

    def __getattr__(self, method):
        call = "(model, method, args) => model[method](...args)"
        return lambda *args, **options: self.host(call, self, method, [*args, *([options] if options else [])])

    def generate(self, prompt, **options):
        """The fields of the generation, and its `pieces`."""
        read = """async (model, prompt, options) => {
            const [generation, pieces] = [model.generate(prompt, options), []];
            for await (const piece of generation) pieces.push(piece);
            return { ...generation, pieces };
        }"""
        return self.host(read, self, prompt, options)


class Host:
    def __init__(self, name, exchange):
        self.name, self._exchange = name, exchange

    def __call__(self, source, *args):
        """Calls the function with this source, which sees the package as `rushlight`."""
        request = json.dumps({"source": source, "args": args}, default=self._encode)
        reply = json.loads(self._exchange(request), object_hook=self._decode)
        if "error" in reply:
            raise getattr(rushlight, str(reply["error"]), AssertionError)(reply["message"])
        return reply.get("result")

    def load(self, source, kind=None, **options):
        """`kind` is "text" or "tasks"."""
        return self("(kind, ...args) => (rushlight[kind] ?? rushlight).load(...args)", kind, source, options)

    def free_all(self):
        self("() => models.splice(0).forEach((model) => model.free())")

    @staticmethod
    def _encode(value):
        if isinstance(value, Model):
            return {"$model": value.index}
        if isinstance(value, np.ndarray):
            return Host._encode(value.tobytes()) | {"dtype": value.dtype.name, "shape": value.shape}
        return {"$bytes": base64.b64encode(value).decode()}

    def _decode(self, fields):
        if "$model" in fields:
            return Model(self, fields["$model"])
        if "$bytes" not in fields:
            return fields
        content = base64.b64decode(fields["$bytes"])
        return np.frombuffer(content, fields["dtype"]).reshape(fields["shape"]) if "dtype" in fields else content


@contextlib.contextmanager
def in_node(app, name="node", command=("node",)):
    pipe = subprocess.PIPE
    with subprocess.Popen([*command, "node.js"], cwd=app, stdin=pipe, stdout=pipe, text=True, encoding="utf-8") as node:

        def exchange(request):
            print(request, file=node.stdin, flush=True)
            return node.stdout.readline()

        yield Host(name, exchange)


def launch(playwright, *options):
    return playwright.chromium.launch(executable_path=shutil.which("chromium"), args=options)


def new_page(browser):
    """In a context of its own, which closes with it."""
    page = browser.new_page()
    page.set_default_timeout(PATIENCE)
    return page


def in_page(name, page, url):
    """`url` is that of the app's folder."""
    page.goto(f"{url}/blank.html")
    call = """async (request) => {
        const { answer } = await import("./bridge.js");
        return answer(await import("./node_modules/rushlight/dist/index.js"), request);
    }"""
    return Host(name, lambda request: page.evaluate(call, request))


@contextlib.contextmanager
def in_browser(name, app, **options):
    """Playwright drives only its own builds of Firefox and WebKit, so this page asks the server for each call."""
    with serve({"app": app}, ISOLATION) as site, visiting(name, f"{site.url}/app/browser.html", **options):

        def exchange(request):
            site.messages.put(request.encode())
            return site.posts.get(timeout=PATIENCE / 1000)

        yield Host(name, exchange)
