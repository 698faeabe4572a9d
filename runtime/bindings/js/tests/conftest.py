"""Packs the package, and installs it in an empty folder as a user would."""

import shutil
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

from rushlight.runtime.bindings.js.tests import hosts
from rushlight.tools.devkit import arm_node
from rushlight.tools.devkit.pages import ISOLATION, serve
from rushlight.tools.tests.checkout import CHECKOUT, run


@pytest.fixture(scope="session")
def tarball(tmp_path_factory):
    return Path(run(CHECKOUT / "tools/dev", "package", "npm", tmp_path_factory.mktemp("my packages")).strip())


@pytest.fixture(scope="session")
def app(tarball, tmp_path_factory):
    folder = tmp_path_factory.mktemp("my app")
    (folder / "package.json").write_text('{"type": "module"}')
    (folder / "blank.html").write_text("<!doctype html><title>Test</title>")
    run("npm", "install", "--offline", "--no-audit", tarball, cwd=folder)
    for name in "bridge.js", "browser.html", "node.js":
        shutil.copy(Path(__file__).with_name(name), folder)
    return folder


@pytest.fixture(scope="session")
def playwright():
    with sync_playwright() as playwright:
        yield playwright


@pytest.fixture(scope="session")
def browser(playwright):
    return hosts.launch(playwright)


@pytest.fixture(scope="session")
def site(app):
    with serve({"app": app}, ISOLATION) as site:
        yield f"{site.url}/app"


@pytest.fixture(scope="session")
def _node(app):
    with hosts.in_node(app) as host:
        yield host


@pytest.fixture(scope="session")
def _arm(app):
    with hosts.in_node(app, "arm", arm_node.command("neoverse-n1")) as host:
        yield host


@pytest.fixture(scope="session")
def _older_arm(app):
    """Without SDOT."""
    with hosts.in_node(app, "older_arm", arm_node.command("cortex-a53")) as host:
        yield host


@pytest.fixture(scope="session")
def _chromium(browser, site):
    return hosts.in_page("chromium", hosts.new_page(browser), site)


@pytest.fixture(scope="session")
def _older_chromium(playwright, app):
    """As on a processor without VNNI, and on a page that is not cross-origin isolated."""
    page = hosts.new_page(hosts.launch(playwright, "--js-flags=--no-enable-avx-vnni"))
    with serve({"app": app}, {}) as site:
        yield hosts.in_page("older_chromium", page, f"{site.url}/app")


@pytest.fixture(scope="session")
def _firefox(app):
    with hosts.in_browser("firefox", app) as host:
        yield host


@pytest.fixture(scope="session")
def _webkit(app):
    with hosts.in_browser("webkit", app) as host:
        yield host


def _host_among(*names):
    @pytest.fixture(params=names)
    def fixture(request):
        host = request.getfixturevalue(f"_{request.param}")
        yield host
        host.free_all()

    return fixture


node, chromium = _host_among("node"), _host_among("chromium")
host = _host_among("node", "chromium", "firefox", "webkit")
_NATIVE = "node", "chromium", "older_chromium", "firefox", "webkit"
any_host = _host_among(*_NATIVE)
# An emulated load takes seconds, so these are for what depends on the processor.
any_processor = _host_among(*_NATIVE, "arm", "older_arm")
