"""The review page, in a real browser, with frames whose step can be read from their pixels."""

import base64
import json
import re
import shutil
from io import BytesIO

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

import robofeed
from robofeed.checks.proposals import PROPOSED
from tests.review.serving import serving
from tests.support import aloha
from tests.support.cards import card, read_card

pytestmark = pytest.mark.slow

MARKUP = '<img src=x onerror="window.attacked=1"><b>bold</b>'
WRIST = 100
"""What the second camera's cards add to the step."""
_OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
]


@pytest.fixture(scope="module")
def recordings(tmp_path_factory):
    """Four episodes, the last of them a copy of the first. The third has markup for its texts."""
    folder = tmp_path_factory.mktemp("review") / "towel"
    for number, steps in enumerate((40, 30, 50, 40)):
        path = np.sin(np.arange(steps)[:, None] / steps * (3, 5) + number % 3).astype("f4")
        wrist = aloha.padded_jpegs([card(WRIST + step) for step in range(steps)])
        arrays = {"observations/qpos": path, "action": path, "observations/images/wrist": wrist}
        arrays["instruction"] = MARKUP if number == 2 else "fold"
        aloha.write_episode(folder / f"e{number}.hdf5", number % 3, steps, width=2, **arrays)
    return folder


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None:
        pytest.skip("Chromium is not installed")
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=_OFFLINE)
        yield browser
        browser.close()


@pytest.fixture(scope="module")
def client(recordings):
    recipe = {"state": {"key": "observations/qpos", "names": ["waist", MARKUP]}, "control_hz": 50}
    with serving(recordings, recordings.with_name("decisions.yaml"), recipe=recipe) as client:
        yield client


@pytest.fixture(scope="module")
def tab(browser, client):
    """One tab for all tests, as each load of Plotly costs seconds; and what went wrong in it."""
    page, faults = browser.new_page(viewport={"width": 1000, "height": 560}), []
    page.set_default_timeout(60_000)
    page.on("pageerror", faults.append)
    own = (client.address, "blob:")
    page.on("request", lambda asked: asked.url.startswith(own) or faults.append(asked.url))
    page.goto(f"{client.address}/#episode=e2.hdf5")
    opened(page, "e2.hdf5")
    return page, faults


@pytest.fixture
def page(tab, client):
    """The second episode, with nothing decided. An error, or a request elsewhere, fails a test."""
    page, faults = tab
    client.file.unlink(missing_ok=True)
    page.evaluate("""() => {
        for (const field of filters.children) field.value = "";
        order.value = "As recorded";
        filters.dispatchEvent(new Event("input"));
        dispatchEvent(new Event("focus"));
        document.activeElement.blur();
    }""")
    expect(page.locator("#by-decision")).to_have_text("Any decisionundecided (4)")
    press(page, "Escape", "j")
    opened(page, "e1.hdf5")
    yield page
    assert faults == []


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def opened(page, name):
    expect(page.locator("#episode:not(.loading) #name")).to_have_text(name)


def go_to(page, step):
    press(page, "g")
    page.keyboard.type(f"{step}\n")
    expect(page.locator("#stage:not(.waiting)")).to_have_attribute("data-step", str(step))


def read_pictures(addresses):
    images = (Image.open(BytesIO(base64.b64decode(a.partition(",")[2]))) for a in addresses)
    return [read_card(image.convert("RGB")) for image in images]


def shown(page):
    return read_pictures(page.eval_on_selector_all("canvas", "all => all.map(c => c.toDataURL())"))


def saved(page, client):
    expect(page.locator("#saving")).to_contain_text("Saved in")
    return {name.removeprefix("towel/"): entry for name, entry in client.saved().items()}


def test_cameras_play_in_step_over_named_curves_and_text_stays_text(page, client):
    go_to(page, 17)
    assert shown(page) == [17, WRIST + 17]
    lane = page.locator(".lane").first
    expect(lane).to_contain_text(f"waist{np.sin(17 / 30 * 3 + 1):.3f}")
    expect(page.locator("#plot .js-line")).to_have_count(4)

    page.evaluate("""() => (window.watcher = new MutationObserver(() => {
        const pictures = [...document.querySelectorAll("canvas")].map(c => c.toDataURL());
        (window.seen ??= []).push([Number(stage.dataset.step), pictures]);
    })).observe(stage, {attributeFilter: ["data-step"]})""")
    press(page, "Home", "Space")
    expect(page.locator("#stage")).to_have_attribute("data-step", "29")
    press(page, "Space", "Space")  # So that the next episode does not play as it opens.
    watched = page.evaluate("watcher.disconnect(), seen")
    seen = {step: read_pictures(pictures) for step, pictures in watched}
    assert len(seen) > 3 and all(cards == [step, WRIST + step] for step, cards in seen.items())

    press(page, "j", "n")
    page.keyboard.type(f"{MARKUP}\n")
    for place in ("#facts", "#lanes", "#decision", "#rows", "#by-task"):
        expect(page.locator(place)).to_contain_text(MARKUP)
    press(page, "s")
    expect(page.get_by_role("dialog")).to_contain_text(MARKUP)
    assert page.evaluate("window.attacked") is None
    press(page, "Escape")
    assert saved(page, client) == {"e2.hdf5": {"note": MARKUP}}
    client.file.unlink()
    expect(page.locator("#decision")).not_to_contain_text(MARKUP)


def test_every_decision_is_made_by_keyboard_and_obeyed(page, client, recordings):
    for step, key in ((4, "i"), (26, "o"), (10, "c"), (14, "c")):
        go_to(page, step)
        press(page, key)
    expect(page.locator("#stage")).to_have_attribute("data-fate", "left out")
    press(page, "r")
    page.keyboard.type("Fold it twice.\n")
    press(page, "t")
    page.keyboard.type("night, no\n")
    press(page, "Enter", "d")
    edited = {"keep": [[4, 10], [15, 27]], "instruction": "Fold it twice.", "tags": ["night", "no"]}
    expected = {"e1.hdf5": {"drop": False, **edited}, "e2.hdf5": {"drop": True}}
    assert saved(page, client) == expected

    kept = robofeed.open_dataset(recordings, decisions=client.file)
    assert [len(episode) for episode in kept] == [40, 18, 40]
    expect(page.locator("#remaining")).to_contain_text("3 of 4 episodes remain · 98 steps")
    press(page, "s")
    expect(page.get_by_role("row", name="Fold it twice.")).to_contain_text("1 of 118 of 30")
    press(page, "Escape", "u")
    opened(page, "e2.hdf5")
    assert list(saved(page, client)) == ["e1.hdf5"]
    press(page, "Shift+U")
    assert saved(page, client) == expected

    press(page, "/")
    page.keyboard.type("fold\n")
    expect(page.locator(".row .name")).to_have_text(["e0.hdf5", "e1.hdf5", "e3.hdf5"])
    opened(page, "e0.hdf5")
    go_to(page, 33)
    press(page, "Control+a", "o")
    ends = {name: entry.get("keep", [[0]])[-1] for name, entry in saved(page, client).items()}
    assert ends == {"e0.hdf5": [0, 34], "e1.hdf5": [15, 24], "e2.hdf5": [0], "e3.hdf5": [0, 34]}
    press(page, "u")
    assert saved(page, client) == expected


def test_the_worst_comes_first_beside_its_twin_and_its_proposal_is_accepted(page, client):
    page.get_by_label("Sort").select_option("Worst first")
    worst = sorted(client.get("episodes")["episodes"], key=lambda episode: -episode["score"])
    assert worst[0]["score"] > worst[-1]["score"] and worst[-1]["id"] != "e3.hdf5"
    expect(page.locator(".row .name")).to_have_text([episode["id"] for episode in worst])
    page.get_by_label("Filter by finding").select_option("duplicate")
    opened(page, "e3.hdf5")
    expect(page.locator("#marks")).to_contain_text("duplicate")
    expect(page.locator("figure.twin")).to_have_count(2)
    go_to(page, 9)
    assert shown(page) == [9, WRIST + 9] * 2
    page.get_by_role("button", name="Accept").click()
    assert saved(page, client)["e3.hdf5"]["drop"] is True
    page.get_by_label("Filter by decision").select_option("dropped")
    expect(page.locator(".row .name")).to_have_text(["e3.hdf5"])
    expect(page.locator(".row img")).to_have_js_property("naturalWidth", 64)


def test_the_mouse_trims_and_cuts_and_another_tabs_edit_is_shown(page, client):
    box, mouse = page.locator("#track").bounding_box(), page.mouse

    def at(step):
        return box["x"] + box["width"] * step / 30, box["y"] + box["height"] / 2

    def drag(start, stop):
        mouse.move(*at(start))
        mouse.down()
        mouse.move(*at(stop))
        mouse.up()

    drag(0.1, 5)
    page.keyboard.down("Shift")
    drag(10.5, 14.5)
    page.keyboard.up("Shift")
    page.get_by_role("button", name="Cut").click()
    assert saved(page, client) == {"e1.hdf5": {"keep": [[5, 10], [15, 30]]}}
    mouse.dblclick(*at(12.5))
    assert saved(page, client) == {"e1.hdf5": {"keep": [[5, 30]]}}
    client.edit((1, {"keep": [[5, 30]]}, {"keep": [[5, 5000]]}))
    expect(page.locator(".row.current")).to_contain_text("wrong range")
    page.get_by_role("button", name="End it at the last step").click()
    assert saved(page, client) == {"e1.hdf5": {"keep": [[5, 30]]}}
    client.edit((1, {"keep": [[5, 30]]}, {"drop": True, "note": f"{PROPOSED}unusual"}))
    expect(page.locator(".row.current")).to_contain_text("proposed")
    page.get_by_role("button", name="Keep").click()
    assert saved(page, client) == {"e1.hdf5": {"drop": False}}


def test_a_hand_edit_is_shown_and_never_overwritten_and_edits_wait_for_the_network(page, client):
    page.route(re.compile("/status"), lambda route: route.abort())  # So it has not heard of this:
    expect(page.get_by_role("alert")).to_contain_text("does not answer")
    swap = {"cameras": {"cam_high": "wrist", "wrist": "cam_high"}, "lag": {"wrist": 3}}
    client.file.write_text(text := f"episodes:\n  e1.hdf5: {json.dumps(swap)}  # Replugged.\n")
    press(page, "d", "k")
    expect(page.locator("#toast")).to_contain_text("Not saved")
    assert client.file.read_text() == text
    page.unroute_all()
    expect(page.locator("#decision")).to_contain_text("wrist +3")
    go_to(page, 5)
    assert shown(page) == [WRIST + 5, 8]

    page.context.set_offline(True)
    press(page, "d", "Enter")
    expect(page.locator("#saving")).to_have_text("Saving 2 edits…")
    page.context.set_offline(False)
    assert saved(page, client) == {"e1.hdf5": {**swap, "drop": True}, "e2.hdf5": {"drop": False}}
    assert "# Replugged." in client.file.read_text()
