"""The review page in Chromium, on 10,000 checked episodes and a few with frames."""

import re
import shutil
import signal
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import yaml
from playwright.sync_api import Browser, Page, sync_playwright

import robofeed
from benchmarks.harness import Bench, Row, warm
from robofeed.errors import UsageError

_TURNS = 3
_JUMPS = 40
_DECIDED = 0.2
_OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
_TUNNEL = {"latency": 40, "downloadThroughput": 20e6 / 8, "uploadThroughput": 5e6 / 8}
_SECONDS_UNTIL = """([start, condition]) => new Promise((resolve, reject) => {
    setTimeout(reject, 30000, `never saw ${condition}`);
    const began = performance.now();
    const look = () => document.querySelector(condition)
        ? resolve((performance.now() - began) / 1000) : requestAnimationFrame(look);
    const input = document.getElementById("step");
    if (typeof start === "string") document.querySelector(`[data-command=${start}]`).click();
    else (input.value = start), input.dispatchEvent(new Event("input"));
    look();
})"""


def run(bench: Bench) -> Iterator[Row]:
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        raise UsageError("The `review` suite needs a browser.", fix="Put Chromium on the PATH.")
    many, video = bench.workload("M"), bench.fresh("video")
    jpeg = bench.workload("A", times=0.05 / bench.scale)  # One episode.
    robofeed.convert_dataset(jpeg, video, to="lerobot", recipe={"control_hz": 50})
    profile = _write_profile(bench.scratch, many, jpeg, video)
    warm(many, jpeg, video)
    check = [sys.executable, "-m", "robofeed", "check", "--profile", str(profile)]
    subprocess.run(check, capture_output=True, check=False)  # Findings make it exit with 1.
    decided = sorted(many.iterdir())[:: round(1 / _DECIDED)]
    entries = {f"many/{file.name}": {"keep": [[2, 40]]} for file in decided}
    (bench.scratch / "decisions.yaml").write_text(yaml.safe_dump({"episodes": entries}))

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=_OFFLINE)
        starts = []
        for _ in range(_TURNS):
            with _page(browser) as page:
                began = time.perf_counter()
                with _served(profile) as (count, address):
                    _list_seconds(page, address)
                    starts.append(time.perf_counter() - began)
        job = f"{count} episodes, {len(entries):,} decided: from the command to the list"
        yield Row(job, "s", min(starts), at_most=2)
        with _served(profile) as (_, address):
            for link, tunnel in (("", False), (", at 40 ms and 20 Mbit/s", True)):
                lists = []
                for _ in range(_TURNS):
                    with _page(browser, tunnel) as page:
                        lists.append(_list_seconds(page, address))
                job = f"from the address to the list, nothing cached{link}"
                yield Row(job, "s", min(lists), at_most=2)
                for name in ("jpeg", "video"):
                    jumps = _jump_seconds(browser, address, name, tunnel)
                    job = f"a step of three 480×640 cameras, {name}{link}"
                    yield Row(f"{job}: median", "s", statistics.median(jumps))
                    yield Row("the slowest", "s", max(jumps), at_most=None if tunnel else 0.2)
            yield Row("a decision, until it is saved", "s", _save_seconds(browser, address))


def _write_profile(folder: Path, *datasets: Path) -> Path:
    named = zip(("many", "jpeg", "video"), datasets, strict=True)
    content = {"datasets": [{"name": name, "path": str(path)} for name, path in named]}
    (file := folder / "lab.yaml").write_text(yaml.safe_dump(content))
    return file


@contextmanager
def _served(profile: Path) -> Iterator[tuple[str, str]]:
    words = [sys.executable, "-m", "robofeed", "review", "--profile", str(profile), "--port", "0"]
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout
            said = re.match(r"Review (\S+) episodes at (\S+)", process.stdout.readline())
            assert said
            yield said[1], said[2]
        finally:
            process.send_signal(signal.SIGINT)


@contextmanager
def _page(browser: Browser, tunnel: bool = False) -> Iterator[Page]:
    """Give a page with an empty cache."""
    with browser.new_page(viewport={"width": 1440, "height": 820}) as page:
        if tunnel:
            session = page.context.new_cdp_session(page)
            session.send("Network.enable")
            session.send("Network.emulateNetworkConditions", {"offline": False, **_TUNNEL})
        yield page


def _list_seconds(page: Page, address: str) -> float:
    page.goto(address, wait_until="commit")
    listed = "() => document.querySelector('.row') && [performance.now(), checking.textContent]"
    milliseconds, checking = page.wait_for_function(listed).json_value()
    assert not checking, "the episodes were not already checked"
    return float(milliseconds / 1000)


def _jump_seconds(browser: Browser, address: str, dataset: str, tunnel: bool) -> list[float]:
    """Time jumps to random steps, from typing the number until all cameras show that step."""
    with _page(browser, tunnel) as page:
        page.goto(address)
        page.wait_for_selector("#plot:not(.stale) svg")
        page.fill("#search", f"{dataset}/")
        page.wait_for_selector("#episode:not(.loading) #stage[data-step='0'] canvas")
        rng, seconds = np.random.default_rng(0), []
        for step in rng.permutation(np.arange(1, 300))[:_JUMPS].tolist():
            page.wait_for_timeout(rng.uniform(0, 600))  # So some meet frames being fetched ahead.
            shown = f"#stage[data-step='{step}']:not(.waiting)"
            seconds.append(page.evaluate(_SECONDS_UNTIL, [step, shown]))
        return seconds


def _save_seconds(browser: Browser, address: str) -> float:
    with _page(browser) as page:
        page.goto(address)
        page.wait_for_selector("#plot:not(.stale) svg")
        turns = (page.evaluate(_SECONDS_UNTIL, ["drop", "#saving:not(.busy)"]) for _ in range(5))
        return float(statistics.median(turns))
