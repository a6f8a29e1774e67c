"""Every fenced block of the manual is run or checked, a page at a time and in its order.

Python and shell blocks run in a folder that scenes.py fills. A block that starts with a file's name
is saved under it. What does not run is in one of the tables below, with the reason.
"""

import os
import re
import runpy
import shlex
import tomllib
from pathlib import Path

import pytest

import robofeed
from robofeed import UsageError
from robofeed.cli import COMMANDS, main
from robofeed.data.decisions import DecisionsFile
from robofeed.formats import plugins as format_plugins
from robofeed.profile import Profile
from robofeed.recipes import plugins as step_plugins
from robofeed.recipes.model import Recipe, load_recipe
from robofeed.recipes.spaces import Space
from robofeed.support.config import check_settings, read_yaml
from tests.docs.pages import NAMES, REPOSITORY, Block, Page, parser_of
from tests.docs.scenes import set_scene

NOT_RUN = {
    r"robofeed serve\b": "it takes the machine's one port 4200; see tests/flows/test_serve.py",
    r"robofeed review\b": "it serves until it is stopped; see tests/review",
    r"robofeed bench .*--loading": "it times its work; see tests/bench",
    r"robofeed bench .*--reader_python": "it goes with other libraries' environments",
    r"robofeed .*(PUBLIC_DATASETS|rdt-pretrain)": "it needs those public datasets",
    r"robofeed train .*robofeed\.compat\.lerobot": "it needs LeRobot; see tests/peers",
    r"prefect ": "it needs a server; see tests/flows",
    r"sbatch ": "it needs Slurm",
    r"(make|pip|source) ": "it builds or enters an environment",
    r"\S*python -m benchmarks\b": "it times its work",
    r"\S*python tests/writers/\w+\.py ": "it goes with another library's environment",
}
NOT_CODE = {
    "docs/architecture.md": "a diagram",
    "docs/buffer.md": "a diagram",
    "docs/hardware.md": "a sudoers line, which only root could try",
}
BRIEFLY = ("--formats", "hdf5", "store", "--readers=robofeed", "--repeats=1", "--max_seconds=0.05")
"""Added to `robofeed bench`, whose whole comparison is in tests/bench."""
EXITS_WITH_1 = {("docs/quick-start.md", "check")}
LEAVES = {
    "README.md": ["sheet.png", "norm_stats.json", "out/meta/info.json", "trained"],
    "docs/comparing-formats.md": ["*.csv", "runs/our-arm/reports/**/*.csv"],
    "docs/python.md": ["towel-lerobot/meta/info.json"],
    "docs/quick-start.md": ["runs/our-arm/training/*/policy.pt"],
    "docs/openpi.md": ["lerobot/towel/meta/info.json", "norm_stats.json"],
    "docs/statistics.md": ["runs/finetune/reports/stats.html"],
    "docs/store.md": ["runs/pretrain/store/*/manifest.json"],
    "docs/trainers.md": ["gr00t/towel/meta/modality.json"],
    "docs/writers.md": ["runs/finetune/hdf5/*/episode_0.hdf5"],
}


class Reader:
    """Follows one page in the working folder."""

    def __init__(self, page, request):
        self.page, self.request = page, request
        self.monkeypatch = request.getfixturevalue("monkeypatch")
        self.names = {"robofeed": robofeed}
        self.scripts_not_run = set()

    def read(self, blocks):
        for block in blocks:
            try:
                self.follow(block)
            except Exception as error:
                error.add_note(f"In the block at {self.page.name}:{block.line}")
                raise
        assert not self.scripts_not_run, f"no command runs {self.scripts_not_run}"

    def follow(self, block):
        if block.file_name:
            Path(block.file_name).write_text(block.text)
        match block.language:
            case "bash" | "sh":
                for line in block.text.replace("\\\n", " ").splitlines():
                    self.type(shlex.split(line, comments=True))
            case "python" if block.file_name == "notify.py":
                pass  # It needs a server; tests/flows/test_events.py runs it.
            case "python" if block.file_name:
                self.scripts_not_run.add(block.file_name)
            case "python":
                script = Path(f"line_{block.line}.py")
                script.write_text("\n" * block.line + block.text)
                self.monkeypatch.syspath_prepend(Path.cwd())
                imported = re.findall(r"^from (\w+) import", block.text, re.MULTILINE)
                self.scripts_not_run -= {f"{module}.py" for module in imported}
                self.names = runpy.run_path(str(script), self.names)
            case "yaml":
                check_yaml(block.text)
            case "toml":
                groups = tomllib.loads(block.text)["project"]["entry-points"]
                assert set(groups) <= {format_plugins.GROUP, step_plugins.GROUP}
            case language:
                assert language in ("", "text"), f"nothing checks a block of {language}"
                assert self.page.name in NOT_CODE, "give the block a language, or list its page"
                assert not re.search(r"^(robofeed|import|from) ", block.text, re.MULTILINE)

    def type(self, words):
        """Take a shell's line, with its absolute paths moved below the working folder."""
        words = [re.sub(r"^(\w+=)?/", lambda m: f"{m[1] or ''}{Path.cwd()}/", w) for w in words]
        if words[:1] == ["export"]:
            self.monkeypatch.setenv(*words[1].split("=", 1))
            return
        with self.monkeypatch.context() as for_this_line:
            while words and re.match(r"[A-Z_]+=", words[0]):
                for_this_line.setenv(*words.pop(0).split("=", 1))
            if words:
                self.run(words)

    def run(self, words):
        check_command(words)
        line, which = " ".join(words), (self.page.name, *words[1:2])
        if any(re.match(pattern, line) for pattern in NOT_RUN):
            return
        assert words[0] == "robofeed", f"`{line}` is not run: list it in NOT_RUN"
        words = [*words, *BRIEFLY] if words[1] == "bench" else words
        if re.search(r"^robofeed (refill|train)\b| --profile ", line):
            self.run_flow(words)
        else:
            assert main(words[1:]) == (1 if which in EXITS_WITH_1 else 0), line

    def run_flow(self, words):
        lab = self.request.getfixturevalue("lab")
        exported = {name: text for name, text in os.environ.items() if name.startswith("ROBOFEED_")}
        if words[1] == "refill":
            with lab.start(*words, env=exported) as refill:
                refill.wait_for("The buffer is full")
                refill.press_ctrl_c()
                assert refill.wait() == 0, refill.output
        else:
            lab.run(*words, env=exported)
        self.scripts_not_run -= set(words)


def check_command(words):
    """Check what can be checked of a command without running it."""
    match words:
        case ["robofeed", command, *arguments]:
            assert command in COMMANDS
            try:
                parser_of(command).parse_args(arguments)
            except SystemExit:
                raise AssertionError(f"`{' '.join(words)}` does not parse") from None
        case ["make", target, *_]:
            assert f"\n{target}:" in (REPOSITORY / "Makefile").read_text()
        case ["prefect", "deployment", "run", name, *_]:
            assert f"\ndeployment {name}\n" in (REPOSITORY / "tests/public-names.txt").read_text()
        case [_, script, *_] if script.startswith(("tests/", "flows/")):
            assert (REPOSITORY / script).exists()


def check_yaml(text):
    """A block is a profile or some of its keys, a recipe, a space, or decisions."""
    (file := Path("block.yaml")).write_text(text)
    content, faults = read_yaml(file)[0], []
    for model, needed in (
        (Profile, {"root": "data"}),
        (Recipe, {}),
        (Space, {}),
        (DecisionsFile, {}),
    ):
        try:
            check_settings(model, needed | content, model.__name__)
            break
        except UsageError as fault:
            faults.append(str(fault))
    else:
        raise AssertionError("\n".join(faults))
    for name in re.findall(r"\brecipe: ([\w/.]+)", text):
        if not name.endswith(".yaml"):
            load_recipe(name)


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.filterwarnings("ignore:This DataLoader will create")
@pytest.mark.parametrize("name", [name for name in NAMES if Page(name).blocks])
def test_a_page_can_be_followed(name, request):
    reader = Reader(page := Page(name), request)
    reader.names |= set_scene(page, request)
    reader.read(page.blocks)
    assert [left for left in LEAVES.get(name, ()) if not any(Path().glob(left))] == []


@pytest.mark.parametrize(
    ("language", "text", "fault"),
    [
        ("bash", "robofeed refill --onse", "does not parse"),
        ("bash", "robofeed inspect nowhere", "robofeed inspect nowhere"),
        ("bash", "tar xf data.tar", "list it in NOT_RUN"),
        ("bash", "make dmeo", "dmeo"),
        ("python", "from robofeed import open_datasets", "open_datasets"),
        ("python", "# unused.py\nimport os", "no command runs"),
        ("yaml", "buffer: {num_chunk: 4}", "num_chunk"),
        ("yaml", "recipe: alhoa", "alhoa"),
        ("json", "{}", "nothing checks"),
        ("", "some output", "list its page"),
    ],
)
def test_a_wrong_or_unchecked_block_fails(language, text, fault, request):
    with pytest.raises((AssertionError, ImportError, UsageError), match=fault):
        Reader(Page("README.md"), request).read([Block(language, text, 1)])
