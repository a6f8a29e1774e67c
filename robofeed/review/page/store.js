// The episodes and their decisions. An edit shows at once, and is saved in the order it was made.

import { Refusal, explain, get, post } from "./api.js";
import { same, tidy } from "./decisions.js";
import { counted, toast } from "./dom.js";

const POLL_MS = 1500;

export const store = {
  title: "",
  files: [],
  datasets: [],
  episodes: [],
  /** The episodes that pass the list's filters, in its order. */
  shown: [],
  current: null,
  selected: new Set(),
  /** The progress of the check, until it ends. */
  checking: null,
  /** What the person must know before going on, such as a mistake in the decisions file. */
  problem: "",
  unsaved: 0,
  done: [],
  undone: [],
};

const events = new EventTarget();
export const emit = (name) => events.dispatchEvent(new Event(name));
export const on = (names, listener) =>
  names.split(" ").forEach((name) => events.addEventListener(name, () => listener()));

/** The episodes that a command acts on. */
export const targets = () =>
  store.selected.size ? [...store.selected] : store.current ? [store.current] : [];

export function show(episode) {
  if (episode === store.current) return;
  store.current = episode;
  emit("current");
}

let listed = null;
let revision = "";
let editsMade = 0;
let saving = Promise.resolve();

export async function start() {
  await refresh();
  setTimeout(start, document.hidden ? 10 * POLL_MS : POLL_MS);
}

/** Take over what has changed on the server: the check's results, and others' decisions. */
export async function refresh() {
  const before = store.unsaved ? null : editsMade;
  try {
    const first = listed === null && get("episodes");
    const [status, early] = await Promise.all([get("status", { revision }), first]);
    const list = early || (status.listed > listed && (await get("episodes")));
    if (list) takeList(list);
    Object.assign(store, { checking: status.checking, problem: status.problem });
    // An answer that crossed an edit on the way would undo it on the screen.
    const changed = status.decisions && before === editsMade;
    if (changed) {
      revision = status.revision;
      for (const episode of store.episodes) {
        episode.decision = episode.saved = status.decisions[episode.number] ?? null;
      }
    }
    if (list) emit("episodes");
    if (list || changed) emit("decisions");
  } catch (error) {
    const advice = error instanceof Refusal ? "" : " Edits wait in this tab until it is back.";
    store.problem = explain(error) + advice;
  }
  emit("status");
}

function takeList({ episodes, listed: version, ...rest }) {
  listed = version;
  Object.assign(store, rest);
  episodes.forEach((facts, number) => {
    store.episodes[number] ??= { number, decision: null, saved: null };
    Object.assign(store.episodes[number], facts);
  });
}

/** Give each episode the decision `change(decision, episode)`. Tells whether that was allowed. */
export function edit(label, episodes, change) {
  const wanted = episodes.map((episode) => ({ episode, to: change(episode.decision, episode) }));
  const emptied = wanted.find(({ to }) => to?.keep?.length === 0);
  if (emptied) {
    toast(`That would leave no step of ${emptied.episode.id}. Drop it instead.`, { failed: true });
    return false;
  }
  const changes = wanted
    .map(({ episode, to }) => ({ episode, from: episode.decision, to: tidy(to) }))
    .filter(({ from, to }) => !same(from, to));
  if (changes.length) {
    const what = changes.length > 1 ? counted(changes.length, "episode") : changes[0].episode.id;
    const entry = { label: `${label}: ${what}`, changes };
    store.done.push(entry);
    store.undone = [];
    toast(entry.label);
    save(entry);
  }
  return true;
}

export const undo = () => reverse(store.done, store.undone, "Undone");
export const redo = () => reverse(store.undone, store.done, "Redone");

function reverse(from, to, verb) {
  if (!from.length) return;
  const { label, changes } = from.pop();
  const entry = { label, changes: changes.map((c) => ({ ...c, from: c.to, to: c.from })) };
  to.push(entry);
  toast(`${verb}. ${label}`);
  save(entry);
  if (changes.length === 1) show(changes[0].episode);
}

function save(entry) {
  for (const { episode, to } of entry.changes) episode.decision = to;
  editsMade += 1;
  revision = ""; // The file may go back to the state that this named.
  store.unsaved += 1;
  emit("decisions");
  emit("status");
  saving = saving.then(() => send(entry));
}

async function send(entry) {
  const edits = entry.changes.map(({ episode, from, to }) => ({ episode: episode.number, old: from, new: to }));
  let refused = false;
  for (;;) {
    try {
      await post("decisions", { edits });
      for (const { episode, to } of entry.changes) episode.saved = to;
      break;
    } catch (error) {
      refused = error instanceof Refusal;
      if (refused) {
        takeBack(entry, error.message);
        break;
      }
      // The tunnel may come back, and the server takes the same edit twice.
      await new Promise((resolve) => setTimeout(resolve, POLL_MS));
    }
  }
  store.unsaved -= 1;
  emit("status");
  if (refused) refresh();
}

function takeBack(entry, cause) {
  for (const { episode } of entry.changes) episode.decision = episode.saved;
  store.done = store.done.filter((other) => other !== entry);
  store.undone = store.undone.filter((other) => other !== entry);
  toast(`Not saved. ${cause}`, { failed: true });
  emit("decisions");
}
