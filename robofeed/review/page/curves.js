// The curves: a lane for each column, each on its own scale, under the time bar. Constant ones last.
// Plotly draws only numbers. Names stay outside it, as it would read them as markup.

import { $, clamp, el, fill, reading } from "./dom.js";
import { player } from "./player.js";
import { on } from "./store.js";
import { ticks, view } from "./timebar.js";

const LANE_HEIGHTS = [21, 110];
const MARGIN = 0.12;

/** Each has a `name`, a `low` and a `high`, and `lines`: {role, values, offset}. */
let lanes = [];
let plotly = null;
let drawing = 0;

/** Load the library, which is large, once the list is on the screen. */
function loadPlotly() {
  const src = document.querySelector("meta[name=plotly]").content;
  return (plotly ??= new Promise((onload, onerror) => document.head.append(el("script", { src, onload, onerror })))
    .catch(() => (plotly = null)));
}

function columnsOf({ name: field, names, values }) {
  const all = new Float32Array(Uint8Array.from(atob(values), (c) => c.charCodeAt(0)).buffer);
  const steps = all.length / names.length;
  return names.map((name, at) => ({ field, name, at, values: all.subarray(at * steps, (at + 1) * steps) }));
}

function bounds(arrays) {
  let [low, high] = [Infinity, -Infinity];
  for (const values of arrays) {
    for (const value of values) if (Number.isFinite(value)) [low, high] = [Math.min(low, value), Math.max(high, value)];
  }
  return low <= high ? [low, high] : [0, 0];
}

/** Tell whether an action is a target for the state, so that the two belong on one scale. */
function follows(state, action) {
  const [low, high] = bounds([state.values, action.values]);
  const near = state.values.filter((value, at) => Math.abs(value - action.values[at]) <= (high - low) / 8);
  return near.length > state.values.length / 2;
}

function lanesOf(detail, twin) {
  const columns = detail.fields.flatMap(columnsOf);
  const twins = twin ? twin.detail.fields.flatMap(columnsOf) : [];
  const [states, actions] = ["state", "action"].map((field) => columns.filter((c) => c.field === field));
  const paired = states.length === actions.length
    && states.filter((state, at) => follows(state, actions[at])).length >= states.length / 2;
  return columns.filter(({ field }) => !paired || field !== "action").map((column) => {
    const { field, name, at, values } = column;
    const partner = paired && field === "state" && actions[at];
    const other = twins.find((c) => c.field === field && c.at === at);
    const lines = [
      { role: field === "action" ? "action" : "state", values, offset: 0 },
      partner && { role: "action", values: partner.values, offset: 0 },
      other && { role: "twin", values: other.values, offset: twin.offset },
    ].filter(Boolean);
    const [low, high] = bounds(lines.map((line) => line.values));
    const label = name || `${partner ? "column" : field} ${at}`;
    const title = [`${field}: ${label}`, partner?.name && `action: ${partner.name}`, `from ${reading(low)} to ${reading(high)}`];
    const constant = lines.every((line) => line.values.every((value) => value === line.values[0]));
    return { name: label, title: title.filter(Boolean).join("\n"), low, high, lines, constant };
  }).sort((a, b) => a.constant - b.constant);
}

export function showCurves(detail, twin) {
  lanes = lanesOf(detail, twin);
  fill($("lanes"), lanes.map((lane) => {
    lane.readings = lane.lines.filter(({ role }) => role !== "twin").map(({ role }) => el(`output.${role}`));
    return el(`div.lane.${lane.constant ? "constant" : ""}`, { title: lane.title }, el("span", {}, el("bdi", {}, lane.name)), lane.readings);
  }));
  const roles = new Set(lanes.flatMap(({ lines }) => lines.map(({ role }) => role)));
  const recorded = !detail.fields.some(({ name }) => name === "state");
  fill($("legend"), [...roles].map((role) => el(`span.${role}`, {}, recorded && role === "state" ? "recorded" : role)));
  $("plot").classList.add("stale");
  readOut();
  draw();
}

function readOut() {
  for (const { lines, readings } of lanes) {
    readings.forEach((node, at) => (node.textContent = reading(lines[at].values[player.step])));
  }
}

/** Add a line's points to a trace: for each pixel, its lowest and its highest value. */
function trace(into, { low, high }, lane, { values, offset }, pixels) {
  const size = Math.max(1, Math.floor((view.stop - view.start) / pixels));
  const stop = Math.min(view.stop + 1 + offset, values.length);
  const add = (at) => {
    const share = high > low ? (values[at] - low) / (high - low) : values[at] * 0 + 0.5;
    into.x.push(at - offset);
    into.y.push(lane + 1 - MARGIN - share * (1 - 2 * MARGIN));
  };
  for (let first = Math.max(0, view.start - 1 + offset); first < stop; first += size) {
    let [least, most] = [first, first];
    for (let at = first + 1; at < Math.min(first + size, stop); at++) {
      if (values[at] < values[least] || Number.isNaN(values[at])) least = at;
      if (values[at] > values[most]) most = at;
    }
    new Set([Math.min(least, most), Math.max(least, most)]).forEach(add);
  }
  into.x.push(null);
  into.y.push(null);
}

async function draw() {
  const turn = ++drawing;
  if (!lanes.length) return;
  const laneHeight = clamp(Math.floor($("curves").clientHeight / lanes.length), ...LANE_HEIGHTS);
  $("curves").style.setProperty("--lane", `${laneHeight}px`);
  await loadPlotly();
  await new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve))); // Pictures first.
  const width = $("canvas").clientWidth;
  if (turn !== drawing || !window.Plotly || !width) return;
  const colour = (role) => getComputedStyle($("legend").querySelector(`.${role}`) ?? $("legend")).color;
  const traces = Object.entries({ action: 1.2, state: 1.4, twin: 1.2 }).map(([role, thickness]) => {
    const line = { color: colour(role), width: thickness, dash: role === "twin" ? "3px,3px" : "solid" };
    const points = { x: [], y: [], mode: "lines", line };
    lanes.forEach((lane, at) =>
      lane.lines.filter((l) => l.role === role).forEach((l) => trace(points, lane, at, l, width)));
    return points;
  });
  const grid = { showticklabels: false, zeroline: false, gridcolor: "rgba(128,136,152,0.16)" };
  await window.Plotly.react($("plot"), traces, {
    width,
    height: laneHeight * lanes.length,
    margin: { l: 0, r: 0, t: 0, b: 0 },
    showlegend: false,
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    xaxis: { ...grid, range: [view.start - 0.5, view.stop - 0.5], tickvals: ticks() },
    yaxis: { ...grid, range: [lanes.length, 0], showgrid: false },
  }, { staticPlot: true });
  $("plot").classList.remove("stale");
}

on("step", readOut);
on("view", draw);
new ResizeObserver(draw).observe($("curves"));
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);
