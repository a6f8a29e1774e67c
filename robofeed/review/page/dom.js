// Helpers that build elements and format numbers. Text only ever enters the page as text nodes.

export const $ = (id) => document.getElementById(id);
export const clamp = (value, least, most) => Math.max(least, Math.min(most, value));

/** Make an element, as in `el("span.chip.warning", {title}, "pause")`. Empty children are skipped. */
export function el(spec, properties = {}, ...children) {
  const [tag, ...classes] = spec.split(".");
  const { style, ...rest } = properties;
  const node = Object.assign(document.createElement(tag), rest);
  node.classList.add(...classes.filter(Boolean));
  Object.assign(node.style, style);
  return fill(node, ...children);
}

export function fill(node, ...children) {
  node.replaceChildren();
  for (const child of children.flat(2)) if (child) node.append(child);
  return node;
}

const wholeNumbers = new Intl.NumberFormat("en");
export const number = (value) => wholeNumbers.format(value);
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const words = (kind) => kind.replaceAll("_", " ");

export function duration(seconds) {
  if (seconds < 100) return `${seconds.toFixed(1)} s`;
  return seconds < 6000 ? `${(seconds / 60).toFixed(1)} min` : `${(seconds / 3600).toFixed(1)} h`;
}

/** Format a recorded value in at most eight characters. */
export function reading(value) {
  const size = Math.abs(value);
  if (!Number.isFinite(value) || !value) return String(value ?? "");
  if (size >= 1e6 || size < 1e-3) return value.toExponential(1);
  return value.toFixed(size >= 1000 ? 0 : size >= 10 ? 1 : 3);
}

let toastTimer;

export function toast(message, { failed = false } = {}) {
  Object.assign($("toast"), { textContent: message, hidden: false, className: failed ? "bad" : "" });
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => ($("toast").hidden = true), failed ? 10000 : 2500);
}

/** Call `move` for each position of a drag, and `end` when the pointer is released. */
export function drag(event, move, end = () => {}) {
  const over = new AbortController();
  const options = { signal: over.signal };
  addEventListener("pointermove", move, options);
  addEventListener("pointercancel", () => over.abort(), options);
  addEventListener("pointerup", (last) => (over.abort(), end(last)), options);
  move(event);
}

/** A map that forgets its least recently used entries. */
export class Recent extends Map {
  constructor(limit) {
    super();
    this.limit = limit;
  }

  set(key, value) {
    this.delete(key);
    if (this.size >= this.limit) this.delete(this.keys().next().value);
    return super.set(key, value);
  }

  obtain(key, make) {
    return this.set(key, this.get(key) ?? make()).get(key);
  }
}
