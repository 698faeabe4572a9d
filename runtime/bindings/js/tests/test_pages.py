"""The package, as pages and their tools take it."""

import json
import re
import shutil
import subprocess
import tarfile

import pytest
from playwright.sync_api import expect

import rushlight
from rushlight.runtime.bindings.js.tests.hosts import PATIENCE, new_page
from rushlight.tools.devkit.browsers import BROWSERS, visiting
from rushlight.tools.devkit.pages import ISOLATION, serve
from rushlight.tools.tests.checkout import CHECKOUT, attempt, run

CORS = {"Access-Control-Allow-Origin": "*"}
POLICY = {"Content-Security-Policy": "default-src http://127.0.0.1:* blob: 'unsafe-inline' 'wasm-unsafe-eval'"}
SCRIPT = """
const module = await load("model.pte", { threads: 2 });
const [y] = await module.run("forward", [{ data: new Float32Array(64), shape: [4, 16] }]);
document.title = `${y.shape} on ${module.threads}`;
"""
REPORTER = """<title></title><script>
onerror = (message) => { document.title = message };
const report = () => fetch("/", { method: "POST", body: document.title });
new MutationObserver(report).observe(document.querySelector("title"), { childList: true });
</script>"""


@pytest.fixture(scope="module")
def tools():
    """The node_modules of Vite, and that of TypeScript."""
    program = "from tools.devkit import npm; print(npm.npm_package('vite')); print(npm.tools())"
    return run("python3", "-c", program, cwd=CHECKOUT).splitlines()


def write_page(folder, package):
    (folder / "index.html").write_text(f'<script type="module">import {{ load }} from "{package}";{SCRIPT}</script>')
    shutil.copy(CHECKOUT / "test_models/upstream/mlp/model.pte", folder)


def title_in(name, page, folders, headers):
    """In any browser."""
    index = page / "index.html"
    index.write_text(REPORTER + index.read_text())
    with serve({**folders, "page": page}, headers) as site, visiting(name, f"{site.url}/page/"):
        return site.posts.get(timeout=PATIENCE / 1000).decode()


def title_of(browser, url):
    with new_page(browser) as page:
        page.add_init_script("onerror = (message) => { document.title = message }")
        page.goto(url)
        expect(page).not_to_have_title("", timeout=PATIENCE)
        return page.title()


def test_the_tarball_is_whole_and_small(tarball):
    assert tarball.name == f"rushlight-{rushlight.__version__}.tgz"
    with tarfile.open(tarball) as archive:
        sizes = {member.name.removeprefix("package/"): member.size for member in archive}
        manifest = json.load(archive.extractfile("package/package.json"))
        assert not re.findall(rb"\]\([\w./#-]+\)", archive.extractfile("package/README.md").read())
    assert not [key for key in manifest if "ependencies" in key or key == "scripts"]
    assert {"README.md", "LICENSE", "licenses/huggingface-jinja", "licenses/musl"} <= sizes.keys()
    assert max(sizes["dist/rushlight.wasm"], sizes["dist/rushlight-relaxed.wasm"]) <= 3_000_000


@pytest.mark.parametrize(
    ("headers", "threads"), [(ISOLATION, 2), ({}, 1), (POLICY, 1)], ids=["isolated", "plain", "policy"]
)
@pytest.mark.parametrize("is_on_a_cdn", [False, True])
@pytest.mark.parametrize("name", BROWSERS)
def test_a_plain_script_tag(name, app, tmp_path, headers, threads, is_on_a_cdn):
    with serve({"app": app}, CORS) as cdn:
        write_page(tmp_path, f"{cdn.url if is_on_a_cdn else ''}/app/node_modules/rushlight/dist/index.js")
        assert title_in(name, tmp_path, {"app": app}, headers) == f"4,10 on {threads}"


@pytest.mark.parametrize("lost", ["worker.js", "rushlight-relaxed.wasm"])
@pytest.mark.parametrize("is_on_a_cdn", [False, True])
def test_a_file_of_the_package_that_is_not_served_is_named(app, tmp_path, lost, is_on_a_cdn):
    shutil.copytree(app / "node_modules/rushlight/dist", tmp_path / "dist", ignore=shutil.ignore_patterns(lost))
    with serve({"page": tmp_path}, CORS) as cdn:
        write_page(tmp_path, f"{cdn.url if is_on_a_cdn else ''}/page/dist/index.js")
        assert re.search(f"LoadError: .*/dist/{lost}", title_in("chromium", tmp_path, {}, {}))


def test_vite_serves_and_builds_it(browser, app, tools):
    vite = f"{tools[0]}/.bin/vite"
    write_page(app, "rushlight")
    (app / "vite.config.js").write_text(f"export default {json.dumps({'server': {'headers': ISOLATION}})}")
    command = [vite, "--host", "127.0.0.1", "--port", "0"]
    with subprocess.Popen(command, cwd=app, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:
        try:
            lines = (re.sub("\x1b.*?m", "", line) for line in server.stdout)
            url = next(found[0] for line in lines if (found := re.search(r"http://\S+", line)))
            assert title_of(browser, url) == "4,10 on 2"
        finally:
            server.terminate()
    built = attempt(vite, "build", "--base=./", cwd=app)
    assert (built.returncode, built.stderr) == (0, "")
    shutil.copy(app / "model.pte", app / "dist")
    with serve({"dist": app / "dist"}, ISOLATION) as site:
        assert title_of(browser, f"{site.url}/dist/") == "4,10 on 2"


def test_the_manuals_examples_have_the_right_types(app, tools):
    def errors(source):
        (app / "typed.ts").write_text(source)
        options = ["--strict", "--noEmit", "--module", "nodenext", "--target", "es2022"]
        return attempt(f"{tools[1]}/.bin/tsc", *options, "typed.ts", cwd=app).stdout

    examples = re.findall(r"```js\n(.*?)```", (CHECKOUT / "docs/web.md").read_text(), re.DOTALL)
    assert errors("".join(examples)) == ""
    assert "'shape' is missing" in errors(examples[0].replace(", shape: [1, 16]", ""))
