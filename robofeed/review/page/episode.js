// The open episode: loads it and its twin, and hands them to the player, the time bar and the curves.

import { explain, get } from "./api.js";
import { showCurves } from "./curves.js";
import { same, taskOf } from "./decisions.js";
import { $, Recent, counted, duration, el, fill, number } from "./dom.js";
import { Footage } from "./footage.js";
import { fullName } from "./list.js";
import { SPEEDS, mount, play, player, prepare, seek, setSpeed } from "./player.js";
import { emit, on, store } from "./store.js";
import { resetView } from "./timebar.js";

const details = new Recent(12);

export const opened = {
  episode: null,
  detail: null,
  /** The finding whose twin is shown beside the episode. */
  pair: null,
  /** Whether the cameras are shown without the decision's swap and lag. */
  asRecorded: false,
  /** Whether an episode plays as it opens: so it does after Space, until Space pauses. */
  autoplay: false,
};
let twin = null;
let mounted = null;

function detailOf(episode) {
  return details.obtain(episode, () =>
    get(`episodes/${episode.number}`).catch((error) => {
      details.delete(episode);
      return { steps: 0, hz: null, cameras: [], fields: [], unused: [], problems: [explain(error)] };
    }));
}

function strip(episode, detail, offset = null) {
  const decision = opened.asRecorded ? null : episode.decision;
  const find = (word) => // A decision may call a camera by its name, its key or its role.
    detail.cameras.find(({ name, key }) => word === name || word === key) ?? detail.cameras.find(({ role }) => word === role);
  const lookUp = (map, camera) => Object.entries(map ?? {}).find(([word]) => find(word) === camera)?.[1];
  const cameras = detail.cameras.map((camera) => {
    const [really, lag] = [lookUp(decision?.cameras, camera) ?? camera.name, lookUp(decision?.lag, camera) ?? 0];
    const { name: source, width, height } = find(really) ?? { ...camera, name: really };
    const label = [
      offset !== null && "twin ·", camera.role, source !== camera.name && `← ${source}`,
      lag && `${lag > 0 ? "+" : "−"}${Math.abs(lag)}`,
    ];
    return { label: label.filter(Boolean).join(" "), width, height, source: [source, lag + offset] };
  });
  return { cameras, twin: offset !== null, footage: Footage.of(episode, cameras.map((c) => c.source)) };
}

export function mountCameras() {
  if (!opened.episode) return;
  const strips = [strip(opened.episode, opened.detail), twin && strip(twin.episode, twin.detail, twin.offset)].filter(Boolean);
  const wanted = [opened.episode.number, twin?.episode.number, strips.map(({ cameras }) => cameras)];
  if (!same(wanted, mounted)) mount(strips);
  mounted = wanted;
}

export async function compare(finding) {
  opened.pair = finding;
  const episode = store.episodes[finding?.twin.episode];
  const detail = episode && (await detailOf(episode));
  if (opened.pair !== finding) return;
  twin = episode ? { episode, detail, offset: finding.twin.offset } : null;
  mountCameras();
  showCurves(opened.detail, twin);
  emit("opened");
}

async function open() {
  const episode = store.current;
  [$("episode").hidden, $("nothing").hidden] = [!episode, Boolean(episode)];
  play(false);
  if (!episode) return;
  $("episode").classList.add("loading");
  heading();
  const detail = await detailOf(episode);
  if (episode !== store.current) return;
  if (detail.steps) Object.assign(episode, { steps: detail.steps, hz: detail.hz, task: detail.task });
  Object.assign(opened, { episode, detail });
  Object.assign(player, { steps: detail.steps, hz: detail.hz, unused: detail.unused, step: 0 });
  $("episode").classList.remove("loading");
  $("time").hidden = !detail.steps;
  fill($("unreadable"), detail.problems.join("\n\n") || "The episode has no steps.").hidden = detail.steps > 0;
  heading();
  compare(null);
  resetView();
  seek(0);
  play(opened.autoplay && detail.steps > 0);
  const pair = episode.findings.find((finding) => finding.twin);
  if (pair) compare(pair);
  const next = store.shown[store.shown.indexOf(episode) + 1];
  const coming = next && (await detailOf(next));
  if (coming && episode === store.current) prepare(strip(next, coming).footage, coming.hz);
}

function heading() {
  const episode = store.current;
  if (!episode) return;
  const { steps, hz, split } = episode;
  const facts = [
    steps && counted(steps, "step"),
    steps && hz && `${duration(steps / hz)} at ${+hz.toFixed(1)} Hz`,
    split && `split ${split}`,
  ];
  $("name").textContent = $("name").title = fullName(episode);
  fill($("facts"), taskOf(episode) && el("q", { title: taskOf(episode) }, taskOf(episode)),
    facts.filter(Boolean).map((fact) => el("span", {}, fact)));
}

function clock() {
  const { step, steps, hz, playing, speed } = player;
  if (document.activeElement !== $("step")) $("step").value = step;
  $("clock").textContent = `/ ${number(Math.max(0, steps - 1))}${hz ? ` · ${(step / hz).toFixed(2)} s` : ""}`;
  $("play").ariaLabel = playing ? "Pause" : "Play";
  $("speed").value = speed;
}

fill($("speed"), SPEEDS.map((speed) => new Option(`${speed}×`, speed)));
$("speed").onchange = () => setSpeed(Number($("speed").value));
$("step").onfocus = () => (play(false), $("step").select());
$("step").onblur = clock;
$("step").oninput = () => {
  const typed = $("step").value.replaceAll(",", "").trim();
  if (/^\d+$/.test(typed)) seek(Number(typed));
};
on("current", open);
on("decisions", () => (heading(), mountCameras()));
on("step", clock);
