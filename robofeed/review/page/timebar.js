// The time bar, and the shading over the curves: findings, kept ranges, the playhead and the zoom.

import { gaps, ranges, remaining, restore, spell, withRanges } from "./decisions.js";
import { $, clamp, drag, el, fill, words } from "./dom.js";
import { player, seek } from "./player.js";
import { edit, emit, on, store } from "./store.js";

const FEWEST_STEPS_IN_VIEW = 20;
const MARK_ROWS = 3;

/** The steps in view, and the step at which a cut was begun. */
export const view = { start: 0, stop: 1, cutFrom: null };

const playheads = [el("div.playhead"), el("div.playhead")];
const pending = [el("div.pending"), el("div.pending")];
/** The kept ranges while an edge is being dragged. */
let dragged = null;

const percent = (step) => (100 * (step - view.start)) / (view.stop - view.start);
const span = (start, stop) => ({ left: `${percent(start)}%`, width: `${percent(stop) - percent(start)}%` });

function placeAt(event) {
  const { left, width } = $("bar").getBoundingClientRect();
  return view.start + clamp((event.clientX - left) / width, 0, 1) * (view.stop - view.start);
}

const scrub = (event) => seek(Math.floor(placeAt(event)));

export function resetView() {
  Object.assign(view, { start: 0, stop: Math.max(1, player.steps), cutFrom: null });
  emit("view");
}

export function zoom(factor, around = player.step) {
  const before = view.stop - view.start;
  const width = Math.min(player.steps, Math.max(FEWEST_STEPS_IN_VIEW, Math.round(before / factor)));
  place(around - ((around - view.start) * width) / before, width);
}

function place(start, width) {
  view.start = clamp(Math.round(start), 0, player.steps - width);
  view.stop = view.start + width;
  emit("view");
}

export function beginCut(step) {
  view.cutFrom = step;
  emit("step");
}

/** The range from where a cut was begun to the playhead, both included. */
export const rangeToCut = () =>
  [Math.min(view.cutFrom, player.step), Math.max(view.cutFrom, player.step) + 1];

export function ticks() {
  const rough = (view.stop - view.start) / 8;
  const power = 10 ** Math.floor(Math.log10(Math.max(1, rough)));
  const unit = power * [1, 2, 5, 10].find((times) => times * power >= rough);
  const found = [];
  for (let step = Math.ceil(view.start / unit) * unit; step < view.stop; step += unit) found.push(step);
  return found;
}

/** The steps of a finding; all of them if it names none. */
const extent = ({ start, stop }) => [start ?? 0, stop ?? (start === null ? player.steps : start + 1)];

function marks(findings) {
  const rows = [];
  return findings.map((finding) => {
    const [start, stop] = extent(finding);
    const free = rows.findIndex((taken) => taken.every(([a, b]) => b <= start || a >= stop));
    const row = free >= 0 ? free : Math.min(rows.length, MARK_ROWS - 1);
    (rows[row] ??= []).push([start, stop]);
    const style = { ...span(Math.max(start, view.start), stop), bottom: `${row * 17}px` };
    const mark = el(`div.mark.${finding.severity}`, { title: finding.message, style }, words(finding.kind));
    mark.onpointerdown = (event) => (event.stopPropagation(), seek(start));
    $("marks").style.height = `${rows.length * 17}px`;
    return stop > view.start && mark;
  });
}

function handle(keep, index, side) {
  const [episode, steps] = [store.current, player.steps];
  const title = `Drag to move the ${side ? "end" : "start"}`;
  const node = el(`div.handle.${side ? "stop" : "start"}`, { title, style: { left: `${percent(keep[index][side])}%` } });
  const [start, stop] = keep[index];
  const limits = side ? [start + 1, keep[index + 1]?.[0] ?? steps] : [keep[index - 1]?.[1] ?? 0, stop - 1];
  node.onpointerdown = (down) => {
    down.stopPropagation();
    const move = (event) => {
      const edge = event === down ? keep[index][side] : clamp(Math.round(placeAt(event)), ...limits);
      dragged = keep.with(index, keep[index].with(side, edge));
      seek(edge - side);
      draw();
    };
    drag(down, move, () => {
      const moved = dragged;
      dragged = null;
      if (moved[index][side] !== keep[index][side]) {
        edit(`Kept steps ${spell(moved)}`, [episode], (decision) => withRanges(decision, steps, moved));
      }
    });
  };
  return node;
}

function removed(range) {
  const node = el("div.removed", { title: `Steps ${spell([range])} are left out. Double-click to restore them.`, style: span(...range) });
  node.ondblclick = () =>
    edit(`Restored steps ${spell([range])}`, [store.current], (d) => restore(d, player.steps, range[0]));
  return node;
}

function draw() {
  if (!store.current) return;
  const [{ decision, findings }, steps] = [store.current, player.steps];
  const keep = dragged ?? ranges(decision, steps);
  const located = findings.filter(({ start }) => start !== null);
  $("marks").style.height = "";
  fill($("marks"), marks([...located, ...findings.filter(({ start }) => start === null)]));
  fill($("track"),
    keep.map((range) => el(`div.range.${decision?.drop ? "dropped" : ""}`, { style: span(...range) })),
    gaps(keep, steps).map(removed),
    player.unused.map((range) => el("div.unused", { title: `The recipe gives no sample for steps ${spell([range])}.`, style: span(...range) })),
    pending[0],
    keep.flatMap((_, index) => [handle(keep, index, 0), handle(keep, index, 1)]));
  fill($("ticks"), ticks().map((step) => percent(step) < 95 && el("span", { style: { left: `${percent(step + 0.5)}%` } }, String(step))));
  const partial = located.filter((finding) => extent(finding)[1] - finding.start < steps);
  fill($("shades"),
    partial.map((finding) => el(`div.flagged.${finding.severity}`, { style: span(...extent(finding)) })),
    gaps(remaining({ ...decision, keep, drop: false }, steps), steps).map((range) => el("div.removed", { style: span(...range) })),
    pending[1], playheads[1]);
  follow();
}

function follow() {
  const { step, steps } = player;
  for (const node of playheads) node.style.left = `${percent(step + 0.5)}%`;
  for (const node of pending) {
    node.hidden = view.cutFrom === null;
    if (!node.hidden) Object.assign(node.style, span(...rangeToCut()));
  }
  Object.assign($("bar"), { ariaValueNow: step, ariaValueMax: steps - 1 });
  const { decision } = store.current ?? {};
  const keep = remaining({ ...decision, keep: dragged ?? decision?.keep }, steps);
  const kept = keep.some(([start, stop]) => start <= step && step < stop);
  $("stage").dataset.fate = kept ? "" : decision?.drop ? "dropped" : "left out";
}

function wheel(event) {
  if (!event.ctrlKey && !event.metaKey) return; // A pinch on a touchpad comes with Ctrl.
  event.preventDefault();
  zoom(event.deltaY < 0 ? 1.2 : 1 / 1.2, placeAt(event));
}

$("bar").append(playheads[0]);
for (const node of [$("bar"), $("canvas")]) {
  node.addEventListener("wheel", wheel, { passive: false });
  node.onpointerdown = (event) => {
    if (event.button) return;
    if (event.shiftKey) beginCut(Math.min(Math.floor(placeAt(event)), player.steps - 1));
    drag(event, scrub);
  };
}
on("view decisions", draw);
on("step", () => {
  const width = view.stop - view.start;
  const outside = player.step < view.start || player.step >= view.stop;
  if (outside && width < player.steps) place(player.step - width / 4, width);
  follow();
});
