"""`check` finds the demonstrations that are whole and wrong, and proposes what to do."""

import json
import shutil

import numpy as np
import pytest
import yaml

import robofeed
from benchmarks.curation.labs import write_lab
from benchmarks.curation.scoring import Tally
from robofeed.checks import Finding, cached_findings, check_datasets, run, table_findings
from robofeed.checks.proposals import with_proposal
from robofeed.checks.stage import CheckRequest, run_checks
from robofeed.cli import main
from robofeed.data.dataset import table_of
from robofeed.data.decisions import Decision, load_decisions
from robofeed.data.runner import Runner
from robofeed.demo.writers import DemoEpisode, rlds_steps, write_rlds
from tests.support import demonstrations as made

STATE = "observations/qpos"


def check(folder, **how):
    [report] = robofeed.check_dataset(folder, n_workers=1, **how)["datasets"]
    return report


def found(report):
    return {(number(f["episode"]), f["kind"]): f for f in report["errors"] + report["warnings"]}


def number(id):
    return int(id.rpartition("_")[2].removesuffix(".hdf5"))


def sound(count, cameras=False, **how):
    lab = [made.demonstration(n, **how) for n in range(count)]
    return [{k: v for k, v in each.items() if cameras or v.ndim == 2} for each in lab]


@pytest.fixture(scope="module")
def spoilt(tmp_path_factory):
    lab, kinds = made.spoilt_lab(count=16)
    folder = made.write(tmp_path_factory.mktemp("lab") / "sway", lab, unit=180 / np.pi)
    return folder, kinds, check(folder, propose=folder.with_name("proposed.yaml"))


@pytest.mark.slow
def test_each_fault_is_found_where_it_is_and_nothing_else(spoilt):
    _, kinds, report = spoilt
    seen = found(report)
    assert set(seen) == set(kinds.items()) and not report["errors"]
    assert seen[1, "idle_start"]["step"] == 0 and 26 <= seen[1, "idle_start"]["stop"] <= 33
    assert seen[4, "pause"]["step"] == pytest.approx(40, abs=2)
    assert seen[4, "pause"]["stop"] == pytest.approx(67, abs=2)
    assert "only" in seen[6, "unusual"]["message"] and "grasp" in seen[8, "unusual"]["message"]
    assert seen[9, "camera_swap"]["proposal"] == {"cameras": {"front": "side", "side": "front"}}
    assert seen[11, "camera_lag"]["proposal"] == {"lag": {"side": 4}}
    twin = seen[15, "near_duplicate"]
    assert (twin["twin"], twin["twin_offset"]) == ("episode_2.hdf5", 5)


@pytest.mark.slow
def test_the_proposals_mend_the_faults(spoilt):
    folder, kinds, _ = spoilt
    file = folder.with_name("proposed.yaml")
    assert sorted(map(number, load_decisions(file))) == sorted(kinds)
    after = check(folder, decisions=file)
    assert (after["warnings"], after["episodes"], after["dropped_episodes"]) == ([], 12, 4)
    mended = robofeed.open_dataset(folder, decisions=file)
    for n in (9, 11):  # Step 20 shows again what the camera saw then.
        filmed = made.demonstration(n)["observations/images/side"][20]
        assert (mended[f"episode_{n}.hdf5"].frame("side", 20) == filmed).all()


@pytest.mark.slow
def test_proposals_never_override_a_person(spoilt, tmp_path, capsys):
    file = tmp_path / "decisions.yaml"
    typed = (
        "episodes:\n"
        "  episode_13.hdf5: {drop: false}  # it shakes, but I want it\n"
        "  episode_2.hdf5: {drop: true}\n"
        "  'episode_[68].hdf5': {drop: false}\n"
        "  '*': {tags: [day]}\n"
    )
    file.write_text(typed)
    command = ["check", str(spoilt[0]), "--cached", "--json", "--propose", str(file)]
    assert main(command) == 0
    assert json.loads(capsys.readouterr().out)["datasets"] == [spoilt[2]]
    written = file.read_text()
    assert typed.removeprefix("episodes:\n") in written
    added = {
        name: entry for name, entry in yaml.safe_load(written)["episodes"].items() if "/" in name
    }
    # Episode 15 is now the only copy of episode 2.
    assert sorted(map(number, added)) == [1, 3, 4, 9, 11]
    assert all(
        entry["note"].startswith("Proposed:") and entry["digest"] for entry in added.values()
    )
    assert main(command) == 0 and file.read_text() == written
    capsys.readouterr()
    command.remove("--json")
    assert main(command) == 0 and "`robofeed review` shows these." in capsys.readouterr().out


def test_a_file_that_holds_no_decisions_is_refused_untouched(tmp_path):
    (file := tmp_path / "profile.yaml").write_text("root: data\n")
    with pytest.raises(robofeed.UsageError, match=r"profile\.yaml"):
        check(tmp_path / "not even there", propose=file)
    assert file.read_text() == "root: data\n"


@pytest.mark.parametrize("unit", [1e-3, 1, 650])
def test_sound_episodes_in_any_units_give_nothing(tmp_path, unit):
    assert check(made.write(tmp_path, sound(8), unit))["warnings"] == []


@pytest.mark.parametrize(
    ("column", "change", "words"),
    [(1, lambda x: x + 0.2, "column 1 reads 0.2"), (6, lambda x: x * 0.6, "spans 0 to 0.6")],
)
def test_a_shift_names_every_episode_since(tmp_path, column, change, words):
    lab = sound(10)
    for episode in lab[6:]:
        for key in episode:
            episode[key][:, column] = change(episode[key][:, column])
    seen = found(check(made.write(tmp_path, lab)))
    assert list(seen) == [(n, "shift") for n in range(6, 10)]
    assert words[:-1] in seen[6, "shift"]["message"]
    assert seen[6, "shift"]["score"] > 0.5 > seen[7, "shift"]["score"]


def test_another_task_is_neither_a_shift_nor_unusual(tmp_path):
    lab = [*sound(6), *sound(6, seed=1)]
    assert check(made.write(tmp_path, lab, tasks=["Sway."] * 6 + ["Wave."] * 6))["warnings"] == []


def test_a_gripper_that_wanders_in_every_episode_is_not_unusual(tmp_path):
    """It reaches both of its limits in most episodes, so the few others seem to miss a grasp."""
    lab, rng = sound(30), np.random.default_rng(2)
    for episode in lab:
        part = np.linspace(0, 4, len(episode["action"]))
        grip = 0.5 + 0.5 * np.tanh(4 * np.interp(part, range(5), rng.normal(size=5)))
        episode[STATE][:, 6] = episode["action"][:, 6] = grip
    assert "unusual" not in {kind for _, kind in found(check(made.write(tmp_path, lab)))}


@pytest.mark.slow
def test_a_moved_camera_is_a_shift_and_a_change_of_light_is_not(tmp_path):
    lab = [made.demonstration(n, steps=40, moved=3 * (n >= 5)) for n in range(8)]
    for episode in lab[3:]:
        episode["observations/images/side"] //= 2
    seen = found(check(made.write(tmp_path, lab)))
    assert list(seen) == [(n, "shift") for n in (5, 6, 7)]
    assert (
        "front has moved: its picture lies 6% of its width to the right"
        in seen[5, "shift"]["message"]
    )


@pytest.mark.slow
def test_after_a_replug_the_first_episodes_are_right_even_if_fewer(tmp_path):
    lab = sound(8, cameras=True, steps=40)
    for episode in lab[3:]:
        made.swap(episode)
    assert list(found(check(made.write(tmp_path, lab)))) == [
        (n, "camera_swap") for n in range(3, 8)
    ]


@pytest.mark.slow
def test_a_lag_that_every_episode_has(tmp_path):
    lab = sound(5, cameras=True)
    for episode in lab:
        made.delay(episode, "front", -5)
    report = check(made.write(tmp_path, lab))
    lags = [f["proposal"]["lag"]["front"] for f in report["warnings"]]
    assert lags == pytest.approx([-5] * 5, abs=1)
    assert "front lead the joints by" in report["warnings"][0]["message"]


def test_a_copy_in_another_split_is_worse(tmp_path):
    lab = sound(6)
    lab += [{key: values[3:] + 1e-4 for key, values in lab[n].items()} for n in (0, 1)]
    steps = [
        rlds_steps(DemoEpisode(e[STATE].astype("f4"), e["action"].astype("f4"), {}, "Go"))
        for e in lab
    ]
    write_rlds(tmp_path / "sway", {"train": [steps[:7]], "val": [steps[7:]]})
    within, across = check(tmp_path)["warnings"]
    assert within["kind"] == across["kind"] == "near_duplicate"
    assert "of the split train" in across["message"] and across["score"] > within["score"]


def test_an_angle_that_wraps_is_no_fault(tmp_path):
    lab = sound(8)
    for episode in lab:
        for values in episode.values():
            values[:, 0] = (values[:, 0] + 2 * np.pi) % (2 * np.pi) - np.pi
    assert {np.sign(episode[STATE][0, 0]) for episode in lab} == {-1, 1}
    assert check(made.write(tmp_path, lab))["warnings"] == []


def test_a_gripper_command_ends_a_rest(tmp_path):
    """The state does not show the gripper, so trimming the rest would lose the release."""
    [episode] = sound(1)
    made.hold(episode, last := len(episode["action"]) - 1, 40)
    episode[STATE][:, 6] = episode[STATE][:, 5]
    episode["action"][last + 35 :, 6] = 0
    [pause] = check(made.write(tmp_path, [episode]))["warnings"]
    assert pause["kind"] == "pause" and pause["proposal"]["keep"][1][0] < last + 35


def test_what_a_decision_trims_away_is_not_reported(tmp_path):
    lab = sound(1, cameras=True)
    lab[0]["action"][3, 0] = np.nan
    lab[0]["observations/images/front"][30:35] = 0
    folder, file = made.write(tmp_path / "sway", lab), tmp_path / "decisions.yaml"
    assert set(found(check(folder))) == {(0, "not_finite"), (0, "black")}
    file.write_text("episodes: {episode_0.hdf5: {keep: [[5, 28], [50, null]]}}")
    assert found(check(folder, decisions=file)) == {}  # Nor is the cut a jump.


def test_a_profile_takes_an_episode_back_once_a_decision_mends_it(tmp_path):
    lab = sound(5)
    lab[2]["action"][3, 0] = np.nan
    made.hold(lab[4], 0, 30)
    made.write(tmp_path / "sway", lab)
    profile, file = tmp_path / "lab.yaml", tmp_path / "decisions.yaml"
    profile.write_text("root: sway\ningest: {check: true, settle: 0}\ndecisions: decisions.yaml\n")
    file.write_text("episodes: {episode_0.hdf5: {drop: true}}")
    [report] = run_checks(CheckRequest(str(profile), propose=str(file)), Runner())[1]
    assert (report.episodes, report.dropped) == (4, 1)
    assert [(d.drop, bool(d.keep)) for d in load_decisions(file).values()] == [
        (True, False),
        (True, False),
        (None, True),
    ]
    file.write_text("episodes: {episode_2.hdf5: {keep: [[5, null]]}}")
    assert len(robofeed.open_mixture(profile)["sway"]) == 4
    [report] = run_checks(CheckRequest(str(profile), only_new=True), Runner())[1]
    assert not report.errors and len(robofeed.open_mixture(profile)["sway"]) == 5


def test_the_cache_reads_only_what_has_changed(tmp_path, monkeypatch):
    lab, read, examine = sound(5), [], run.examine
    monkeypatch.setattr(run, "examine", lambda e, **how: read.append(e.id) or examine(e, **how))
    folder = made.write(tmp_path / "sway", lab)

    def table():
        return table_of(robofeed.open_dataset(folder))

    assert cached_findings(table()) is None
    [first] = check_datasets(folder, n_workers=1)
    assert cached_findings(table()) == first and len(read) == 5
    made.hold(lab[0], 0, 30)
    shutil.move(made.write(tmp_path / "new", lab[:1]) / "episode_0.hdf5", folder / "episode_0.hdf5")
    assert cached_findings(table()) is None
    second = table_findings(table(), n_workers=1)
    assert read[5:] == ["episode_0.hdf5"] and list(second.scores()) == ["episode_0.hdf5"]
    assert list(check_datasets(folder, n_workers=1)) == [second] and len(read) == 11


def test_a_damaged_cache_costs_only_time(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    table = table_of(robofeed.open_dataset(made.write(tmp_path / "sway", sound(2))))
    first = table_findings(table)
    [file] = (tmp_path / "cache").rglob("*.sqlite")
    file.write_bytes(b"junk" * 2000)
    assert table_findings(table) == first and "not cached" in caplog.text
    assert table_findings(table) == cached_findings(table) == first


def test_accepted_trims_add_up():
    start = Finding("warning", "idle_start", "", step=0, stop=21, proposal={"keep": [[20, 90]]})
    pause = Finding(
        "warning", "pause", "", step=40, stop=60, proposal={"keep": [[0, 41], [59, 90]]}
    )
    once = with_proposal(Decision(keep=[[0, 80]], tags=["day"]), start)
    twice = with_proposal(once, pause)
    assert (twice.keep, twice.tags) == (((20, 41), (59, 80)), ("day",))


@pytest.mark.slow
def test_droid_stands_still_where_its_operator_had_let_go(shared_data):
    let_go = robofeed.open_dataset(shared_data / "droid_raw")[0].array(
        "observation/timestamp/skip_action"
    )
    rests = {f["kind"]: f for f in check(shared_data / "droid_raw")["warnings"] if f["proposal"]}
    assert set(rests) == {"idle_start", "idle_end"}
    assert all(let_go[f["step"] : f["stop"]].mean() > 0.9 for f in rests.values())


@pytest.mark.slow
def test_the_benchmark_counts_misses_and_false_alarms(tmp_path):
    planted = write_lab(tmp_path / "lab", seed=3, episodes=9, filmed=False)
    [report] = check_datasets(tmp_path / "lab", n_workers=1)
    assert len(planted) >= 3 and Tally().add(planted, report) == []
    assert {finding.kind for finding in Tally().add([], report)} == {f.kind for f in planted}
    report.findings.clear()
    assert Tally().add(planted, report) == planted
