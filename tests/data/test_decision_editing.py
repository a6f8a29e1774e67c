"""A tool's edit of a file of decisions changes only what it is about."""

import re

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from robofeed.data.decision_editing import EditConflict, edit_decisions
from robofeed.data.decisions import Decision, load_decisions

TYPED = """\
# Décisions for the pouring task ☕
version: 1
episodes:
    # Monday
    a: {drop: yes, note: "cup #2 fell"}   # c1
    007:
        # c2
        keep:
            - [12, 180]   # c3
            - [240, 400]
        instruction: |
            Pour it.

        tags: no   # c4

    # Tuesday
    b:
    c: {tags: [x,   # c5
               y]}
# The end
"""
STARTS = [
    TYPED,
    "",
    "# Nothing yet\n",
    "version: 1\nepisodes:  # none\n",
    "episodes: {}",
    '{"episodes": {"a": {"drop": true}}}',
    "---\nepisodes:\n  a: {}\n...\n",
]
words = st.text(st.characters(exclude_categories=["Cs"]), min_size=1, max_size=8) | st.sampled_from(
    ["null", "no", "a: b", "#", "*"]
)
decisions = st.none() | st.builds(
    Decision,
    drop=st.none() | st.booleans(),
    keep=st.sampled_from([None, [[12, 180], [240, 400]], [[3, None]]]),
    instruction=st.none() | words,
    tags=st.lists(words, max_size=2),
)
names = st.sampled_from(["a", "007", "b", "c"]) | words


def comments(text):
    return sorted(re.findall(r"# (?:c\d|Monday|Tuesday|The end|Nothing|none|Déc)", text))


@given(st.sampled_from(STARTS), st.lists(st.dictionaries(names, decisions, max_size=4), max_size=3))
def test_edits_keep_every_comment_and_every_other_entry(tmp_path_factory, start, edits):
    (file := tmp_path_factory.mktemp("edit") / "decisions.yaml").write_text(start)
    wanted = load_decisions(file)
    for edit in edits:
        edit_decisions(file, {name: (wanted.get(name), new) for name, new in edit.items()})
        wanted = {name: own for name, own in (wanted | edit).items() if own is not None}
        assert load_decisions(file) == wanted
        assert comments(file.read_text()) == comments(start)


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")]
)
def test_only_the_changed_lines_differ(tmp_path, encoding, newline):
    (file := tmp_path / "decisions.yaml").write_text(TYPED, encoding, newline=newline)
    old = load_decisions(file)["007"]
    assert old.tags == ("no",)
    new = old.model_copy(update={"tags": ("night",), "drop": False})
    edit_decisions(file, {"007": (old, new), "d": (None, Decision(keep=[1, 2]))})
    wanted = TYPED.replace("tags: no   # c4", "tags: [night]   # c4\n        drop: false")
    wanted = wanted.replace("y]}", "y]}\n    d: {keep: [[1, 2]]}")
    assert file.read_bytes() == wanted.replace("\n", newline).encode()


def test_a_new_file_is_plain_yaml_and_a_change_made_meanwhile_is_not_overwritten(tmp_path):
    edit_decisions(file := tmp_path / "new.yaml", {"a": (None, first := Decision(drop=True))})
    assert yaml.safe_load(file.read_text()) == {"version": 1, "episodes": {"a": {"drop": True}}}
    file.write_text(text := file.read_text().replace("true", "false"))
    with pytest.raises(EditConflict) as caught:
        edit_decisions(file, {"a": (first, None), "b": (None, first)})
    assert caught.value.names == ("a",) and file.read_text() == text
