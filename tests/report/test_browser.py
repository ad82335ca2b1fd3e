"""The report in a real browser. Without Chromium these tests are skipped, except in CI."""

import os
import shutil

import pytest

import sfumato
from sfumato.datasets import make_categorical, make_survey
from sfumato.report import examine, render_html

SCRIPT = "<script>window.ran=1</script>"
IMAGE = '"><img src=x.png onerror=window.ran=1>'
STYLE = "</style></title></pre>{{ 7*7 }} &amp;"
QUESTION = f"{SCRIPT} (Which of these {IMAGE} do you use?)"


@pytest.fixture(scope="module")
def browser():
    names = "chromium", "chromium-browser", "google-chrome"
    path = next(filter(None, map(shutil.which, names)), None)
    if not os.environ.get("CI"):
        pytest.importorskip("playwright")
        if path is None:
            pytest.skip("Chromium is not on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=path)
        yield browser
        browser.close()


def odd_labels():
    """Markup, and words too long for a line, wherever a user's text can reach the page."""
    table, _ = make_survey(200)
    table["Area"] = table["Area"].cat.rename_categories([SCRIPT, IMAGE, STYLE, "W" * 300])
    table.loc[3, "Weekly spend"] = 900.0
    table[f"{STYLE} constant"] = 1
    table = table.drop(columns="Respondent ID").set_axis([f"{IMAGE}{row}" for row in table.index])
    names = {"Shops at": QUESTION, "Weekly spend": IMAGE, "Home": "M" * 300, "Age": "גיל"}
    table = table.rename(columns=names)
    model = sfumato.WeightedKernelFCM(4, ignore=[f"{STYLE} constant"], random_state=0).fit(table)
    return examine(model, table, source=STYLE, command=f"sfumato fit {STYLE}{SCRIPT}")


def many_clusters():
    table = make_categorical(400, 12, 30, fidelity=0.95).frame()
    return examine(sfumato.FCM(30, m=1.1, n_init=1, random_state=0).fit(table), table)


@pytest.fixture(scope="module")
def pages(browser, tmp_path_factory):
    """Each report, open in the browser, with all that the browser logged and requested."""
    opened = {}
    for make in odd_labels, many_clusters:
        path = tmp_path_factory.mktemp("report") / "report.html"
        path.write_text(render_html(make()), "utf-8")
        # With its policy off, the page must be harmless by escaping alone.
        page, events = browser.new_page(bypass_csp=make is odd_labels, offline=True), []
        for kind in "console", "pageerror", "dialog", "request":
            page.on(kind, lambda event, events=events: events.append(getattr(event, "url", event)))
        page.goto(path.as_uri())
        opened[make.__name__] = page, events, path
    return opened


def test_nothing_is_logged_or_fetched(pages):
    for _, events, path in pages.values():
        assert events == [path.as_uri()]


def test_labels_stay_text(pages):
    page = pages["odd_labels"][0]
    assert page.evaluate("window.ran") is None
    assert page.locator("script, img, iframe, a, [onerror]").count() == 0
    assert STYLE in page.title()
    for section, labels in {
        "clusters": [SCRIPT, IMAGE, STYLE],
        "comparison": [SCRIPT],
        "columns": [SCRIPT, IMAGE],
        "unusual": [f"{IMAGE}3"],
        "left-out": [STYLE],
        "repeat": [STYLE + SCRIPT],
    }.items():
        text = page.locator(f"#{section}").inner_text()
        assert all(label in text for label in labels), section


@pytest.mark.parametrize("width", [320, 390, 1280])
def test_the_page_fits_the_screen_with_its_verdict_on_top(pages, width):
    for page, _, _ in pages.values():
        page.set_viewport_size({"width": width, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.locator(".answers strong").first.bounding_box()["y"] < 400
        assert page.locator("#map .dots").bounding_box()["width"] > width / 4
