"""The Prefect UI, in a real browser."""

import json
import shutil
from urllib.parse import urljoin

import pytest
from playwright.sync_api import expect, sync_playwright

from robofeed.tasks.artifacts import _text

_OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
]


@pytest.fixture
def page():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None:
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=_OFFLINE)
        page = browser.new_page()
        page.set_default_timeout(120_000)
        page.route(lambda url: not url.startswith("http://127.0.0.1:"), lambda route: route.abort())
        yield page
        browser.close()


def test_a_run_starts_from_the_ui_and_shows_its_artifact(served, page):
    page.goto(served.api.removesuffix("api"))
    page.get_by_role("link", name="Deployments").first.click()
    page.get_by_placeholder("Search deployments").fill("compute-stats")
    row = page.get_by_role("row").filter(has_text="compute-stats")
    # Loaded afresh, as the search acts after a delay, and would undo a click that came first.
    link = row.get_by_role("link", name="pretrain", exact=True)
    page.goto(urljoin(page.url, link.get_attribute("href")))
    page.get_by_role("button", name="Run", exact=True).click()
    page.get_by_role("menuitem", name="Custom run").click()
    # By its label, as the page that the form replaces has a text box too.
    page.get_by_label("Run Name", exact=True).fill("before the deadline")
    with page.expect_response("**/create_flow_run") as answer:
        page.get_by_role("button", name="Submit").click()
    assert answer.value.ok, answer.value.text()
    started = answer.value.json()["id"]

    run = served.ended("compute-stats")
    assert (run["id"], run["name"]) == (started, "before the deadline")
    # By its address, as the notice that links to it lasts only a moment.
    page.goto(f"{page.url.partition('/deployments/')[0]}/runs/flow-run/{started}")
    expect(page.get_by_text("Completed", exact=True).first).to_be_visible(timeout=60_000)
    page.get_by_role("tab", name="Artifacts").click()
    page.get_by_text("statistics-pretrain", exact=True).first.click()
    expect(page.get_by_role("row", name="reach_hdf5 120")).to_be_visible(timeout=60_000)


def test_both_uis_show_a_users_text_as_text(served, page):
    texts = ["state[10]", "a_b__0", "__init__ *a* <b>b</b>", "![i](/y.png) &amp; a\\_b", "# 1"]
    table = {"type": "table", "data": json.dumps([{"name": _text(text)} for text in texts])}
    site, shown = served.api.removesuffix("/api"), served.ask("artifacts/", table)["id"]
    for version, prefix in (("v1", ""), ("v2", "/v2")):
        page.context.add_cookies([{"name": "prefect_ui_version", "value": version, "url": site}])
        page.goto(f"{site}{prefix}/artifacts/artifact/{shown}")
        expect(page.locator("td").last).to_contain_text(texts[-1], timeout=60_000)
        cells = page.locator("td").all_inner_texts()
        assert cells[:2] == texts[:2] and [cell.strip("` \n") for cell in cells] == texts
