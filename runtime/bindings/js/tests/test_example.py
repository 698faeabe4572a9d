"""examples/web, set up as the manual says, with the real sentence model and a chat model that knows one answer."""

import shutil
import subprocess
import sys

import pytest
from playwright.sync_api import expect

from rushlight import tasks, text
from rushlight.runtime.bindings.js.tests.hosts import PATIENCE, new_page
from rushlight.text.tests import puppets, tiny_tokenizers
from rushlight.tools.tests.checkout import CHECKOUT, run

ANSWER = "Under the <b>flowerpot</b>."
MARKUP = "<img src=x onerror=alert(1)> My passport expires in June."
expect.set_options(timeout=PATIENCE)


@pytest.fixture(scope="module")
def url(tarball, tmp_path_factory):
    folder = tmp_path_factory.mktemp("example") / "web"
    shutil.copytree(CHECKOUT / "examples/web", folder, ignore=shutil.ignore_patterns("models", "node_modules"))
    run("npm", "install", "--offline", "--no-save", "--prefix", ".", tarball, cwd=folder)
    (folder / "models").mkdir()
    tasks.export("sentence-transformers/all-MiniLM-L6-v2", quantize="int8", verify=False).save(
        folder / "models/embed.pte"
    )
    # The answer follows only a prompt that ends in the right note.
    tokenizer, fields = (
        tiny_tokenizers.make("byte level"),
        {"chat_template": "{{ messages[-1].content.split('\n')[1] }}"},
    )
    cue = text.load(puppets.program(tokenizer, **fields)).tokenize("\n- The spare key is under the blue flowerpot.")
    (folder / "models/chat.pte").write_bytes(puppets.program(tokenizer, (cue, tokenizer.encode(ANSWER)), **fields))
    with subprocess.Popen(
        [sys.executable, folder / "serve.py", "--port=0"], stdout=subprocess.PIPE, text=True
    ) as server:
        yield server.stdout.readline().strip()
        server.terminate()


@pytest.fixture
def page(browser, url):
    """It may ask only its own server, and only for files."""
    with new_page(browser) as page:
        requests, faults = [], []
        page.context.on("request", lambda request: requests.append(request))
        for event in "pageerror", "dialog":
            page.on(event, lambda fault: faults.append(fault))
        yield page
    assert not faults
    assert all(each.method == "GET" and each.url.startswith(url) and "?" not in each.url for each in requests)


def test_notes_are_added_searched_kept_and_asked_about(page, url):
    watch = "(records) => records.forEach((record) => record.addedNodes.forEach((node) => seen.push(node.data)))"
    page.add_init_script(
        f"seen = []; new MutationObserver({watch}).observe(document, {{ childList: true, subtree: true }})"
    )
    page.goto(url)
    page.get_by_label("New note").fill(MARKUP)
    page.get_by_role("button", name="Add", exact=True).click()
    page.locator("#files").set_input_files(
        {"name": "a.txt", "mimeType": "text/plain", "buffer": b"Otters swim.\n\nBuy milk."}
    )
    notes = page.locator("#notes span")
    expect(notes).to_have_count(8)
    expect(page.get_by_role("status")).to_contain_text(["Ready", "Ready"])
    assert page.evaluate("seen.filter((text) => /^Loading \\d+ of [1-9]\\d* MB$/.test(text)).length") > 1

    for query, best in ("travel documents", MARKUP), ("teeth", "The dentist's"), ("groceries", "Buy milk."):
        page.get_by_role("searchbox").fill(query)
        expect(notes.first).to_contain_text(best)
    page.get_by_label("Delete: Buy milk.").click()
    page.reload()
    expect(notes).to_have_count(7)

    page.get_by_label("Question").fill("How do I unlock the house?")
    page.get_by_role("button", name="Ask").click()
    expect(page.locator("#turns li")).to_have_text(["How do I unlock the house?", ANSWER])
    expect(page.get_by_role("button", name="Ask")).to_be_enabled()


def test_search_works_though_the_chat_model_is_damaged(page, url):
    page.route("**/chat.pte", lambda route: route.fulfill(body="not a model at all"))
    page.goto(url)
    expect(page.get_by_role("status")).to_contain_text(["Ready", "models/chat.pte: expected a .pte file"])
    page.get_by_role("searchbox").fill("bread")
    expect(page.locator("#notes span").first).to_contain_text("sourdough")
    expect(page.get_by_role("button", name="Ask")).to_be_disabled()
