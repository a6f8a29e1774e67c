"""With no server, commands still run, and their runs show in the UI afterwards."""

from tests.support.aloha import write_dataset
from tests.support.flows import REPOSITORY, Lab, free_port, wait_until_gone


def test_two_runs_at_once_keep_every_task_run(tmp_path):
    lab, port = Lab(tmp_path, tmp_path / "home"), free_port()
    (tmp_path / "prefect.toml").write_text(f'[api]\nurl = "http://127.0.0.1:{port}/api"\n')
    names = [f"task_{number}" for number in range(12)]
    for name in names:
        write_dataset(tmp_path / "data" / name, [33], cameras=())
    profile = lab.profile()
    script = REPOSITORY / "flows/convert_dataset.py"
    with (
        lab.start("robofeed", "stats", "--profile", profile) as stats,
        lab.start("python", script, "--dataset-type", profile) as convert,
    ):
        assert (stats.wait(), convert.wait()) == (0, 0), stats.output + convert.output
        assert "Traceback" not in stats.output + convert.output
        assert "warning" not in (stats.output + convert.output).lower()

    lab.api = f"http://127.0.0.1:{port}/api"
    with lab.start("robofeed", "serve") as serve:
        serve.wait_for("Stop with Ctrl-C")
        for flow, verb in (("compute-stats", "stats"), ("convert-dataset", "convert")):
            (run,) = lab.flow_runs(flow)
            assert run["state_name"] == "Completed"
            lab.task_runs(run, expecting=["find datasets", *(f"{verb} {name}" for name in names)])
            assert sum(line.startswith("task_") for line in lab.logs(run)) == len(names)


def test_a_killed_run_leaves_no_server_and_no_worker(lone_lab):
    write_dataset(lone_lab.folder / "data")
    with lone_lab.start("robofeed", "refill", "--profile", lone_lab.profile()) as refill:
        refill.wait_for("The buffer is full")
        family = refill.family()
        assert refill.has_own_server()
        refill.process.kill()
    wait_until_gone(family)


def test_a_server_started_on_a_wrong_guess_touches_nothing_and_sigterm_ends_the_run(lab):
    write_dataset(lab.folder / "data")
    lab.fork = None
    (lab.folder / ".env").write_text(f"PREFECT_API_URL={lab.env.pop('PREFECT_API_URL')}\n")
    lab.env["PREFECT_HOME"] = str(lab.folder / "home")
    with lab.start("robofeed", "refill", "--profile", lab.profile()) as refill:
        refill.wait_for("The buffer is full")
        assert not refill.has_own_server()
        family = refill.family()
        refill.process.terminate()
        assert refill.wait() == 0 and "Traceback" not in refill.output, refill.output
    wait_until_gone(family)
    assert lab.ended("refill-buffer")["state_name"] == "Completed"
    assert not list(lab.folder.glob("home/prefect.db*"))
