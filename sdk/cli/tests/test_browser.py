"""The web page in headless Chromium."""

import os
import re
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

PLANTED, DRIFTED, TEXT = (Path(os.environ[name]).absolute() for name in ("PLANTED", "DRIFTED", "TEXT"))


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium")
    assert path, "this test needs chromium on the PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def report(cli, browser):
    """Opens a command's page. It must ask for nothing else, and give no error."""
    page, events = browser.new_page(viewport={"width": 1280, "height": 900}, offline=True), []
    for event in ("request", "console", "pageerror", "dialog"):
        page.on(event, lambda what: events.append(getattr(what, "url", what)))
    file = Path("report.html").absolute()

    def open_page(*arguments):
        cli(*arguments, "--html", file)
        page.goto(file.as_uri())
        return page

    yield open_page
    assert set(events) == {file.as_uri()}
    page.close()


def area(locator):
    box = locator.bounding_box()
    return box["width"] * box["height"]


def luminance(colour):
    channels = [int(number) / 255 for number in re.findall(r"\d+", colour)[:3]]
    linear = [c / 12.92 if c <= 0.04045 else ((c + 0.055) / 1.055) ** 2.4 for c in channels]
    return sum(weight * c for weight, c in zip((0.2126, 0.7152, 0.0722), linear, strict=True))


@pytest.mark.parametrize("command", ["size", "profile"])
def test_the_charts_show_the_model(report, command):
    page = report(command, PLANTED)
    largest = page.locator(".treemap .box", has_text="head.wide.weight")
    share = area(largest) / area(page.locator(".treemap"))
    assert share == pytest.approx(4 * 256 * 1024 / PLANTED.stat().st_size, rel=0.01)
    assert largest.get_by_text("1.05 MB").is_visible()
    assert "models.py:33" in largest.get_attribute("title")
    for chart in ("timeline", "memory"):
        assert area(page.locator(f'.{chart} .box[title*="models.py:18"]').first) > 0


@pytest.mark.parametrize("height", [30, 50, 64])
def test_the_treemap_keeps_the_end_of_a_name(report, height):
    tile = report("size", TEXT).locator(".treemap .box", has_text="</script>").first
    tile.evaluate("(tile, height) => Object.assign(tile.style, {width: '80px', height: `${height}px`})", height)
    room, text = tile.locator("b").bounding_box(), tile.locator("bdi").bounding_box()
    assert text["x"] < room["x"] or text["y"] < room["y"]
    assert text["x"] + text["width"] <= room["x"] + room["width"] + 1
    assert text["y"] + text["height"] <= room["y"] + room["height"] + 1


def test_the_table_sorts_by_value(report):
    page = report("profile", PLANTED, "--runs=1")
    table = page.get_by_role("group", name="By module")
    first = table.locator("tbody tr").first
    table.get_by_role("button", name="Size").click()
    assert re.search(r"^head.wide\s.*1.05 MB\s.*models.py:\d+", first.inner_text())
    assert table.locator("tbody tr").nth(1).inner_text().startswith("head.out")
    table.get_by_role("button", name="Size").press("Enter")
    assert table.locator("tbody tr").last.inner_text().startswith("head.wide")
    table.get_by_role("button", name="Module").click()
    names = table.locator("td.module").all_inner_texts()
    assert names == sorted(names)


def test_a_comparison_shows_both_programs(report):
    page = report("compare", PLANTED, DRIFTED, "--runs=1")
    assert [page.locator(chart).count() for chart in (".treemap", ".timeline", ".memory")] == [2, 2, 2]
    assert "in blocks.1.conv" in page.locator("header").inner_text()


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_text_stands_out_in_both_schemes(report, scheme):
    page = report("profile", PLANTED, "--runs=1")
    page.emulate_media(color_scheme=scheme)
    colours = page.locator("body, th, .box").evaluate_all(
        "elements => elements.map(e => getComputedStyle(e)).map(style => [style.color, style.backgroundColor])"
    )
    for text, background in ([luminance(colour) + 0.05 for colour in pair] for pair in colours):
        assert (text / background if scheme == "dark" else background / text) >= 4.5


def test_names_stay_text_and_fit_a_phone(report):
    page = report("profile", TEXT, "--runs=1")
    assert (page.locator("img").count(), page.locator("script").count()) == (0, 1)
    assert page.locator("td.module", has_text="</script><img src=x onerror=alert(1)>").is_visible()
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") == 390
