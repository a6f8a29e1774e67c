// The list of episodes: filters, order and selection. Only the rows in view are in the page.

import { pictures } from "./api.js";
import { overruns, remaining, taskOf, total, verdict } from "./decisions.js";
import { $, Recent, clamp, counted, duration, el, fill, number, words } from "./dom.js";
import { emit, on, show, store } from "./store.js";

const ROW_HEIGHT = 68;
const THUMBNAILS_A_REQUEST = 12;
const MOST_CHOICES = 300;

const urgency = (episode) => (episode.decision?.stale || overruns(episode) ? 2 : episode.score);

const ORDERS = {
  "Worst first": (a, b) => urgency(b) - urgency(a),
  "As recorded": () => 0,
  "Last recorded first": (a, b) => b.number - a.number,
  "Shortest first": (a, b) => a.steps - b.steps,
  "Longest first": (a, b) => b.steps - a.steps,
  "By task": (a, b) => (taskOf(a) > taskOf(b)) - (taskOf(a) < taskOf(b)),
};

/** For each menu: its first choice, and the choices under which an episode is listed. */
const FILTERS = {
  "by-finding": ["Any findings", ({ findings }) =>
    findings.length ? ["flagged", ...findings.map((f) => words(f.kind))] : ["not flagged"]],
  "by-decision": ["Any decision", ({ decision }) =>
    [verdict(decision), ...(decision?.tags ?? []).map((tag) => `#${tag}`)]],
  "by-task": ["Any task", (episode) => [taskOf(episode) || "no instruction"]],
};

const thumbnails = new Recent(2000);
let fetchingThumbnails = false;
let anchor = null;

export const fullName = (episode) =>
  store.datasets.length > 1 ? `${store.datasets[episode.dataset].name}/${episode.id}` : episode.id;

const searchable = (episode) =>
  [
    fullName(episode), episode.split, episode.task, episode.decision?.instruction, episode.decision?.note,
    ...(episode.decision?.tags ?? []).map((tag) => `#${tag}`),
    ...episode.findings.flatMap(({ kind, message }) => [kind, words(kind), message]),
  ].join("\n").toLowerCase();

/** Apply the filters. A decision alone does not, so that rows stay put under the person's hands. */
function arrange() {
  const terms = $("search").value.toLowerCase().split(/\s+/).filter(Boolean);
  const tests = Object.entries(FILTERS)
    .filter(([id]) => $(id).value)
    .map(([id, [, choices]]) => [$(id).value, choices]);
  store.shown = store.episodes
    .filter((episode) => tests.every(([chosen, choices]) => choices(episode).includes(chosen)))
    .filter((episode) => !terms.length || terms.every(String.prototype.includes, searchable(episode)))
    .sort(ORDERS[$("order").value]);
  store.selected = new Set(store.shown.filter((episode) => store.selected.has(episode)));
  $("rows").style.height = `${store.shown.length * ROW_HEIGHT}px`;
  emit("selection");
}

function rearrange() {
  arrange();
  $("list").scrollTop = 0;
  show(store.shown[0] ?? null);
}

export function filterByTask(task) {
  fillMenus(task || "no instruction");
  rearrange();
}

function fillMenus(task = $("by-task").value) {
  for (const [id, [anything, choices]] of Object.entries(FILTERS)) {
    const chosen = id === "by-task" ? task : $(id).value;
    const counts = new Map();
    for (const episode of store.episodes) {
      for (const choice of new Set(choices(episode))) counts.set(choice, (counts.get(choice) ?? 0) + 1);
    }
    const offered = new Map([...counts].sort((a, b) => b[1] - a[1]).slice(0, MOST_CHOICES));
    if (chosen) offered.set(chosen, counts.get(chosen) ?? 0);
    const options = [...offered].map(([value, count]) => new Option(`${value} (${number(count)})`, value));
    fill($(id), new Option(anything, ""), options).value = chosen;
  }
}

/** Go up or down the list. With `selecting`, select all from where that began. */
export function move(by, selecting = false) {
  const next = store.shown[clamp(store.shown.indexOf(store.current) + by, 0, store.shown.length - 1)];
  if (!next) return;
  if (selecting) selectTo(next);
  else anchor = null;
  show(next);
}

function selectTo(episode) {
  anchor ??= store.current;
  const at = (one) => Math.max(0, store.shown.indexOf(one));
  const between = (end) => store.shown.slice(Math.min(at(anchor), at(end)), Math.max(at(anchor), at(end)) + 1);
  for (const each of between(store.current)) store.selected.delete(each);
  for (const each of between(episode)) store.selected.add(each);
  emit("selection");
}

export function toggle(episode) {
  if (!store.selected.delete(episode)) store.selected.add(episode);
  anchor = episode;
  emit("selection");
}

export function selectAll(all) {
  store.selected = new Set(all ? store.shown : []);
  anchor = null;
  emit("selection");
}

function choose(episode, event) {
  if (event.shiftKey) selectTo(episode);
  else if (event.metaKey || event.ctrlKey || event.target.type === "checkbox") return toggle(episode);
  else anchor = null;
  show(episode);
}

function lengthOf({ steps, hz, decision }) {
  if (steps === null) return "";
  const left = decision?.drop ? steps : total(remaining(decision, steps));
  if (left < steps) return `${number(left)} of ${number(steps)}`;
  return hz ? duration(steps / hz) : counted(steps, "step");
}

function row(episode, position) {
  const [state, selected] = [verdict(episode.decision), store.selected.has(episode)];
  const kinds = new Map(episode.findings.map(({ kind, severity }) => [kind, severity]));
  const node = el(
    `div.row.${state}.${episode.decision?.drop ? "gone" : ""}.${episode === store.current ? "current" : ""}`,
    { role: "option", ariaSelected: selected, style: { top: `${position * ROW_HEIGHT}px` } },
    el("div.thumbnail", {}, thumbnails.get(episode),
      el("input", { type: "checkbox", checked: selected, tabIndex: -1, ariaLabel: "Select" })),
    el("p", {},
      el("b.name", { title: fullName(episode) }, el("bdi", {}, fullName(episode))),
      el("span.length", { title: episode.steps ? counted(episode.steps, "step") : "" }, lengthOf(episode))),
    el("span.task", { title: taskOf(episode) }, taskOf(episode)),
    el("p", {},
      el("span.chips", {},
        overruns(episode) && el("span.chip.error", {}, "wrong range"),
        [...kinds].map(([kind, severity]) => el(`span.chip.${severity}`, {}, words(kind))),
        episode.decision?.tags?.map((tag) => el("span.chip", {}, `#${tag}`))),
      state !== "undecided" && el(`span.verdict.${state}`, {}, state)),
  );
  node.dataset.episode = episode.number;
  return node;
}

function inView() {
  const first = Math.max(0, Math.floor($("list").scrollTop / ROW_HEIGHT) - 1);
  return [first, store.shown.slice(first, first + Math.ceil($("list").clientHeight / ROW_HEIGHT) + 5)];
}

function draw() {
  const [first, episodes] = inView();
  fill($("rows"), episodes.map((episode, at) => row(episode, first + at)));
  const [shown, all, selected] = [store.shown.length, store.episodes.length, store.selected.size];
  const listed = `${shown < all ? `${number(shown)} of ` : ""}${counted(all, "episode")}`;
  $("count").lastChild.textContent = selected ? `${number(selected)} selected · Esc clears` : listed;
  Object.assign($("all"), { checked: selected > 0, indeterminate: selected > 0 && selected < shown });
  fetchThumbnails();
}

async function fetchThumbnails() {
  const wanted = inView()[1].filter((episode) => !thumbnails.has(episode)).slice(0, THUMBNAILS_A_REQUEST);
  if (fetchingThumbnails || !wanted.length) return;
  fetchingThumbnails = true;
  const query = { episodes: JSON.stringify(wanted.map((episode) => episode.number)) };
  const found = await pictures("thumbnails", query).catch(() => null); // The banner tells why.
  const images = await Promise.all((found ?? []).map(thumbnail));
  images.forEach((image, at) => {
    thumbnails.set(wanted[at], image);
    $("rows").querySelector(`[data-episode="${wanted[at].number}"] .thumbnail`)?.prepend(image);
  });
  fetchingThumbnails = false;
  if (found) fetchThumbnails();
}

async function thumbnail(picture) {
  if (typeof picture === "string") return el("span", { title: picture }, "no picture");
  const image = el("img", { src: URL.createObjectURL(picture), alt: "", draggable: false });
  await image.decode().finally(() => URL.revokeObjectURL(image.src));
  return image;
}

function reveal() {
  const [list, top] = [$("list"), store.shown.indexOf(store.current) * ROW_HEIGHT];
  if (top >= 0) list.scrollTop = clamp(list.scrollTop, top + 2 * ROW_HEIGHT - list.clientHeight, top);
  draw();
}

fill($("order"), Object.keys(ORDERS).map((name) => new Option(name)));
$("filters").oninput = rearrange;
$("all").onchange = () => selectAll($("all").checked);
$("list").onscroll = draw;
// Not on click: a row may be drawn anew between the press and the release.
$("rows").onpointerdown = (event) => {
  const node = event.target.closest(".row");
  if (node && !event.button) choose(store.episodes[node.dataset.episode], event);
};
$("rows").onclick = (event) => event.preventDefault();
addEventListener("resize", draw);
on("episodes", arrange);
on("decisions", () => fillMenus());
on("decisions selection", draw);
on("current", reveal);
