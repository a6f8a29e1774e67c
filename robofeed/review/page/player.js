// Plays the cameras. All pictures on the screen are always of one step, and are drawn together.

import { $, clamp, el, fill } from "./dom.js";
import { RUN } from "./footage.js";
import { emit } from "./store.js";

export const SPEEDS = [0.25, 0.5, 1, 2, 4, 8];
const MOST_FRAMES_A_SECOND = 20;
const ASSUMED_HZ = 30;
const RUNS_AHEAD = 30;
const RUNS_AT_ONCE = 2;
const SETTLE_MS = 300;
const RETRY_MS = 2000;
const GAP = 6;

/** `unused` has the ranges that the recipe, or a gap in a bag, leaves out. */
export const player = { step: 0, steps: 0, hz: null, unused: [], speed: 1, playing: false };

/** Each has its `footage`, and a label and a canvas for each camera: the episode, then its twin. */
let strips = [];
/** The footage and rate of the episode that is likely to be opened next. */
let upcoming = null;
let position = 0;
let drawn = [];
let runs = 0;
let settling = 0;
let enlarged = false;
let [drawing, sharpening] = [false, false];
let leaving = new AbortController();

const strideAt = (hz) => Math.ceil(((hz || ASSUMED_HZ) * player.speed) / MOST_FRAMES_A_SECOND);
const floorTo = (value, unit) => Math.floor(value / unit) * unit;
const has = (step) => strips.every(({ footage }) => footage.at(step));

/** Show these strips. Each is `{footage, cameras: [{label, width, height}], twin}`. */
export function mount(given) {
  abandonRuns();
  settle(0);
  drawn = [];
  delete $("stage").dataset.step;
  strips = given.map((strip) => ({ ...strip, figures: strip.cameras.map((c) => figure(c, strip.twin)) }));
  const filmed = strips.filter(({ figures }) => figures.length);
  fill($("stage"), filmed.map(({ figures }) => el("div.strip", {}, figures)));
  $("stage").hidden = !filmed.length;
  layOut();
  update();
}

function figure({ label, width, height }, twin) {
  const canvas = el("canvas", { width, height, style: { aspectRatio: `${width} / ${height}` } });
  const node = el(`figure.${twin ? "twin" : ""}`, { title: "Click to enlarge" }, canvas, el("figcaption", {}, label), el("p"));
  node.onclick = enlarge;
  return node;
}

export function enlarge() {
  enlarged = $("episode").classList.toggle("enlarged");
  layOut();
}

/** Choose the number of rows that makes the pictures largest. */
function layOut() {
  const share = enlarged ? 0.66 : strips.length > 1 ? 0.42 : 0.36;
  const [width, height] = [$("stage").clientWidth, share * innerHeight];
  const shapes = strips.map(({ cameras }) => cameras.map((c) => c.width / c.height)).filter((s) => s.length);
  if (!shapes.length) return;
  const [count, widest] = [Math.max(...shapes.map((s) => s.length)), Math.max(...shapes.flat())];
  const fit = (columns, rows) =>
    Math.min((width - GAP * (columns + 2)) / columns / widest, (height - GAP * (rows + 1)) / rows);
  const choices = [1, 2, 3, 4].flatMap((rows) => {
    const columns = Math.ceil(count / rows);
    return [
      { columns, direction: "column", size: fit(columns, rows * shapes.length) },
      { columns, direction: "row", size: fit(columns * shapes.length, rows) },
    ];
  });
  const best = choices.reduce((a, b) => (b.size > a.size ? b : a));
  $("stage").style.flexDirection = best.direction;
  $("stage").style.setProperty("--picture", `${Math.floor(best.size)}px`);
  for (const strip of $("stage").children) {
    strip.style.gridTemplateColumns = `repeat(${Math.min(best.columns, strip.children.length)}, auto)`;
  }
}

export function prepare(footage, hz) {
  upcoming = { footage, hz };
  fetchAhead();
}

export function seek(step) {
  const before = player.step;
  player.playing = false;
  player.step = position = clamp(Math.round(step), 0, Math.max(0, player.steps - 1));
  if (Math.abs(player.step - before) > RUN) { // A jump gets all of a slow link, as may the next.
    abandonRuns();
    settle(SETTLE_MS);
  }
  update();
}

function abandonRuns() {
  leaving.abort();
  leaving = new AbortController();
}

/** Fetch nothing ahead for so long, unless the episode plays. */
function settle(milliseconds) {
  clearTimeout(settling);
  settling = milliseconds && setTimeout(() => (settle(0), fetchAhead()), milliseconds);
}

export function play(playing) {
  if (playing && player.step >= player.steps - 1) seek(0);
  player.playing = playing;
  position = player.step;
  lastTime = null;
  cancelAnimationFrame(nextTick);
  if (playing) nextTick = requestAnimationFrame(tick);
  update();
}

export function setSpeed(speed) {
  player.speed = speed;
  update();
}

let lastTime = null;
let nextTick = 0;

function tick(time) {
  if (!player.playing) return;
  const seconds = Math.min((time - (lastTime ?? time)) / 1000, 0.25);
  const next = position + seconds * (player.hz || ASSUMED_HZ) * player.speed;
  lastTime = time;
  if (next >= player.steps - 1) return seek(next);
  const step = Math.max(player.step, floorTo(next, strideAt(player.hz)));
  if (has(step)) position = next; // Or else wait for the network, rather than skip what happens.
  $("stage").classList.toggle("waiting", !has(step));
  if (has(step) && step !== player.step) {
    player.step = step;
    update();
  }
  nextTick = requestAnimationFrame(tick);
}

function update() {
  emit("step");
  draw();
  sharpen();
  fetchAhead();
}

/** Draw the step, or until it arrives one just before it, marked as such. */
async function draw() {
  if (drawing) return;
  const [mounted, wanted, stride] = [strips, player.step, strideAt(player.hz)];
  const step = [wanted, floorTo(wanted, stride)].find(has);
  const problem = strips.find(({ footage }) => footage.problem)?.footage.problem;
  const figures = strips.flatMap((strip) => strip.figures);
  const found = step === undefined ? [] : strips.flatMap(({ footage }) => footage.at(step));
  if (found.length && found.some((picture, at) => picture !== drawn[at])) {
    drawing = true;
    const decode = (picture) =>
      picture instanceof Blob ? createImageBitmap(picture).catch(String) : picture;
    const images = await Promise.all(found.map(decode));
    drawing = false;
    if (mounted === strips) {
      drawn = found;
      images.forEach((image, at) => paint(figures[at], image));
      $("stage").dataset.step = step;
    }
    return draw();
  }
  if (step === undefined && problem) figures.forEach((node) => paint(node, problem));
  if (step === undefined && problem) drawn = [];
  if (step !== undefined) $("stage").dataset.step = step;
  $("stage").classList.toggle("waiting", step !== wanted);
}

function paint(node, image) {
  const [canvas, failed] = [node.firstChild, typeof image === "string"];
  node.lastChild.textContent = failed ? image : "";
  Object.assign(canvas, failed ? { width: canvas.width } : { width: image.width, height: image.height });
  if (!failed) {
    canvas.getContext("2d").drawImage(image, 0, 0);
    image.close();
  }
}

const failing = () => strips.some(({ footage }) => footage.problem);
const afterwards = (work) => (failing() ? setTimeout(work, RETRY_MS) : work());

async function sharpen() {
  const step = player.step;
  const lacking = strips.filter(({ footage }) => footage.cameras.length && !footage.sharp.has(step));
  if (sharpening || player.playing || !lacking.length) return;
  sharpening = true;
  await Promise.all(lacking.map(({ footage }) => footage.fetchSharp(step)));
  draw();
  afterwards(() => {
    sharpening = false;
    sharpen();
    fetchAhead();
  });
}

/** List the runs that are wanted, most urgent first: each is [footage, start, stride]. */
function* wantedRuns() {
  const stride = strideAt(player.hz);
  const first = floorTo(player.step, RUN * stride);
  for (let ahead = 0; ahead < RUNS_AHEAD; ahead++) {
    const start = first + ahead * RUN * stride;
    if (start < player.steps) yield* strips.map(({ footage }) => [footage, start, stride]);
    if (ahead === 0 && !player.playing && player.step) { // For going on step by step.
      yield* strips.map(({ footage }) => [footage, floorTo(player.step, RUN), 1]);
    }
    if (ahead === 3 && upcoming && !upcoming.footage.problem) yield [upcoming.footage, 0, strideAt(upcoming.hz)];
  }
}

function fetchAhead() {
  if ((sharpening || settling) && !player.playing) return; // The step that is asked for comes first.
  for (const [footage, start, stride] of wantedRuns()) {
    if (runs >= (player.playing ? RUNS_AT_ONCE : 1)) return;
    if (!footage.lacks(start, stride)) continue;
    runs += 1;
    footage.fetchRun(start, stride, leaving.signal).then(() => {
      draw();
      afterwards(() => {
        runs -= 1;
        fetchAhead();
      });
    });
  }
}

addEventListener("resize", layOut);
