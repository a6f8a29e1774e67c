// Everything that a person can do, with its keys. Buttons and the help dialog are made from this.

import { accept, confirm, cut, isAccepted, spell, startAt, stopAt, taskOf, verdict } from "./decisions.js";
import { ask, openDialog, showTotals } from "./dialogs.js";
import { $, clamp, counted, el, fill, toast } from "./dom.js";
import { compare, opened } from "./episode.js";
import { move, selectAll, toggle } from "./list.js";
import { acceptOne, toggleRecorded } from "./panel.js";
import { SPEEDS, enlarge, play, player, seek, setSpeed } from "./player.js";
import { edit, on, redo, store, targets, undo } from "./store.js";
import { beginCut, rangeToCut, resetView, view, zoom } from "./timebar.js";

const KEY_NAMES = {
  ArrowUp: "↑", ArrowDown: "↓", ArrowLeft: "←", ArrowRight: "→", Enter: "↵", Escape: "Esc", Backspace: "⌫",
};

/** Decide, and go on to the next episode; or, for a selection, let go of it. */
function decide(label, change, episodes = targets()) {
  if (!edit(label, episodes, change)) return;
  if (store.selected.size) selectAll(false);
  else move(1);
}

/** Change the kept steps, by the playhead of the open episode. */
function reshape(label, change) {
  if (opened.episode !== store.current || !player.steps) return;
  const unknown = targets().find(({ steps }) => !steps);
  if (unknown) return toast(`The length of ${unknown.id} is not known.`, { failed: true });
  play(false);
  edit(label, targets(), (decision, { steps }) => change(decision, steps));
}

function trimEnd() {
  const tail = player.steps - 1 - player.step;
  reshape(`Trimmed the last ${counted(tail, "step")}`, (d, steps) => stopAt(d, steps, steps - tail));
}

function cutHere() {
  if (view.cutFrom === null) {
    beginCut(player.step);
    return toast("Go to the other end of the cut, and press C again. Esc cancels.");
  }
  const range = rangeToCut();
  beginCut(null);
  reshape(`Cut steps ${spell([range])}`, (decision, steps) => cut(decision, steps, range));
}

/** An episode's open proposals. For a selection under a filter by finding, only that kind's. */
function proposals({ findings, decision, steps }) {
  const chosen = store.selected.size ? $("by-finding").value.replaceAll(" ", "_") : "";
  const ofKind = findings.filter(({ kind }) => kind === chosen);
  return (ofKind.length ? ofKind : findings)
    .map(({ proposal }) => proposal)
    .filter((proposal) => proposal && !isAccepted(decision, steps, proposal));
}

const isAcceptable = (episode) => verdict(episode.decision) === "proposed" || proposals(episode).length > 0;

function acceptAll() {
  const episodes = targets().filter(isAcceptable);
  if (!episodes.length) return toast("There is no proposal to accept.");
  decide("Accepted", (decision, episode) => {
    const accepted = proposals(episode).reduce((d, proposal) => accept(d, episode.steps, proposal), decision);
    return confirm(accepted, Boolean(accepted.drop));
  }, episodes);
}

/** Ask for a text about the targets, and edit them with it. */
function withText(verb, label, options, change) {
  const episodes = targets();
  const title = `${verb} ${episodes.length > 1 ? counted(episodes.length, "episode") : episodes[0].id}`;
  ask({ title, ...options }, (text) => edit(label, episodes, (d, episode) => change(d, text, episode)));
}

function relabel() {
  const hint = "The new instruction. Leave it empty to go back to the recorded one.";
  const options = { hint, value: taskOf(targets()[0]), choices: store.episodes.map(taskOf) };
  withText("Relabel", "Relabelled", options, (decision, text, { task }) =>
    ({ ...decision, instruction: text === task ? "" : text }));
}

function tag() {
  const hint = "Separate tags with commas. A minus, as in -night, removes one.";
  const choices = store.episodes.flatMap(({ decision }) => decision?.tags ?? []);
  withText("Tag", "Tagged", { hint, choices }, (decision, text) => {
    const tags = new Set(decision?.tags);
    for (const word of text.split(",").map((each) => each.trim())) {
      const name = word.replace(/^-?#?/, "");
      if (word.startsWith("-")) tags.delete(name);
      else if (name) tags.add(name);
    }
    return { ...decision, tags: [...tags] };
  });
}

function note() {
  const options = { hint: "For whoever reads the decisions later.", value: targets()[0].decision?.note };
  withText("Note on", "Noted", options, (decision, text) => ({ ...decision, note: text }));
}

function nextFinding() {
  const edges = store.current.findings.flatMap(({ start, stop }) => (start === null ? [] : [start, (stop ?? start + 1) - 1]));
  edges.sort((a, b) => a - b);
  if (edges.length) seek(edges.find((edge) => edge > player.step) ?? edges[0]);
}

function nextTwin() {
  const pairs = store.current.findings.filter(({ twin }) => twin);
  if (opened.episode === store.current) compare(pairs[pairs.indexOf(opened.pair) + 1] ?? null);
}

const changeSpeed = (by) => setSpeed(SPEEDS[clamp(SPEEDS.indexOf(player.speed) + by, 0, SPEEDS.length - 1)]);

/** By group and name: [keys, what it does, function]. */
const GROUPS = {
  Decide: {
    keep: ["Enter", "keep, and go on", () => decide("Kept", (decision) => confirm(decision, false))],
    drop: ["d", "drop, and go on", () => decide("Dropped", (decision) => confirm(decision, true))],
    accept: ["a", "accept every proposal, and go on", acceptAll],
    acceptOne: ["1 2 3 4 5 6 7 8 9", "accept one proposal", (key) => acceptOne(store.current, store.current.findings[key - 1])],
    trimStart: ["i", "start at this step", () =>
      reshape(`Trimmed the first ${counted(player.step, "step")}`, (d, steps) => startAt(d, steps, player.step))],
    trimEnd: ["o", "end at this step", trimEnd],
    cut: ["c", "cut from here; again: to here", cutHere],
    relabel: ["r", "relabel", relabel],
    tag: ["t", "tag", tag],
    note: ["n", "note", note],
    clear: ["Backspace", "clear the decision", () => edit("Cleared", targets(), () => null)],
    undo: ["u Ctrl+z", "undo", undo],
    redo: ["Shift+u Ctrl+Shift+z", "redo", redo],
  },
  Watch: {
    play: ["Space", "play or pause", () => play((opened.autoplay = !player.playing))],
    step: ["ArrowLeft ArrowRight", "one step", (key) => seek(player.step + (key.endsWith("Left") ? -1 : 1))],
    leap: ["Shift+ArrowLeft Shift+ArrowRight", "ten steps", (key) => seek(player.step + (key.endsWith("Left") ? -10 : 10))],
    ends: ["Home End", "first or last step", (key) => seek(key === "Home" ? 0 : player.steps)],
    jump: ["g", "go to a step", () => $("step").focus()],
    finding: ["f", "next start or end of a finding", nextFinding],
    speed: ["[ ]", "slower or faster", (key) => changeSpeed(key === "[" ? -1 : 1)],
    zoom: ["- + =", "zoom the time", (key) => zoom(key === "-" ? 0.5 : 2)],
    unzoom: ["0", "show all steps", resetView],
    enlarge: ["e", "enlarge the cameras", enlarge],
    twin: ["w", "show or hide the twin", nextTwin],
    recorded: ["v", "cameras as recorded or corrected", toggleRecorded],
  },
  List: {
    next: ["j ArrowDown", "next episode", () => move(1)],
    previous: ["k ArrowUp", "previous episode", () => move(-1)],
    select: ["x", "select", () => toggle(store.current)],
    selectDown: ["Shift+j Shift+ArrowDown", "select downwards", () => move(1, true)],
    selectUp: ["Shift+k Shift+ArrowUp", "select upwards", () => move(-1, true)],
    selectAll: ["Ctrl+a", "select all that are listed", () => selectAll(true)],
    cancel: ["Escape", "cancel a cut, or select none", () => (view.cutFrom === null ? selectAll(false) : beginCut(null))],
    search: ["/", "search", () => $("search").select()],
    totals: ["s", "totals by task", showTotals],
    help: ["?", "these keys", showHelp],
  },
};
const COMMANDS = Object.assign({}, ...Object.values(GROUPS));
const WITHOUT_AN_EPISODE = ["search", "totals", "help", "undo", "redo"];

const keyCap = (key) =>
  el("kbd", {}, key.split(/(?<=.)\+/).map((part) => KEY_NAMES[part] ?? part[0].toUpperCase() + part.slice(1)).join(" "));

function showHelp() {
  const caps = (keys) => (keys.startsWith("1") ? ["1…9"] : keys.split(" ").slice(0, 2)).map(keyCap);
  const section = ([name, commands]) =>
    el("section", {}, el("h3", {}, name), el("dl", {},
      Object.values(commands).map(([keys, does]) => [el("dt", {}, does), el("dd", {}, caps(keys))])));
  openDialog("help", "Keys", el("div.groups", { tabIndex: -1, autofocus: true }, Object.entries(GROUPS).map(section)),
    el("p.soft", {}, "With episodes selected, a decision applies to all of them. Shift-drag on the curves marks a cut."));
}

function run(name, key) {
  if (store.current || WITHOUT_AN_EPISODE.includes(name)) COMMANDS[name][2](key);
}

function keyOf({ key, ctrlKey, metaKey, shiftKey }) {
  const shifted = shiftKey && (key.length > 1 || /[a-z]/i.test(key));
  const name = key === " " ? "Space" : key.length > 1 ? key : key.toLowerCase();
  return `${ctrlKey || metaKey ? "Ctrl+" : ""}${shifted ? "Shift+" : ""}${name}`;
}

addEventListener("keydown", (event) => {
  const key = keyOf(event);
  const focused = event.target.closest("dialog") ? document.body : event.target; // It may just have closed.
  if ($("dialog").open || event.isComposing || (event.altKey && /^(\w|Arrow)/.test(event.key))) return;
  if (focused.matches("input:not([type=checkbox]), select")) {
    const leaves = key === "Escape" || (focused.matches("input") && ["Enter", "ArrowDown"].includes(key));
    if (leaves) (event.preventDefault(), focused.blur());
    return;
  }
  if (focused.matches("button, summary, input") && ["Enter", "Space"].includes(key)) return;
  const name = Object.keys(COMMANDS).find((each) => COMMANDS[each][0].split(" ").includes(key));
  if (!name) return;
  event.preventDefault();
  if (!event.repeat || !(name in GROUPS.Decide)) run(name, key); // A held key must not drop a row of episodes.
});

// What the mouse uses does not keep the focus, so that the keys go on working.
addEventListener("mousedown", (event) => {
  if (!event.target.closest("button, summary, [type=checkbox], #count")) return;
  event.preventDefault();
  if (!$("dialog").open) document.activeElement.blur();
});
let byKeyboard = false;
addEventListener("keydown", () => (byKeyboard = true), true);
addEventListener("pointerdown", () => (byKeyboard = false), true);
addEventListener("change", ({ target }) => byKeyboard || $("dialog").open || target.blur());

const buttons = [...document.querySelectorAll("[data-command]")];
const button = (name) => buttons.find((node) => node.dataset.command === name);
for (const node of buttons) {
  const name = node.dataset.command;
  const [keys, does] = COMMANDS[name];
  Object.assign(node, { title: `${does} (${keys.split(" ")[0]})`, onclick: () => run(name) });
  if (node.textContent && name !== "redo") node.append(Object.assign(keyCap(keys.split(" ")[0]), { ariaHidden: "true" }));
}

on("current decisions selection", () => {
  button("accept").hidden = !targets().some(isAcceptable);
  button("clear").hidden = !targets().some(({ decision }) => decision);
  button("undo").disabled = !store.done.length;
  button("redo").disabled = !store.undone.length;
  fill($("many"), `applies to ${counted(store.selected.size, "selected episode")}`).hidden = !store.selected.size;
});
