// Functions of a decision, which has the keys of an entry in decisions.yaml. None changes its input.
// A range is [start, stop], and leaves `stop` out.

/** Starts the note of an entry that `robofeed check --propose` wrote. */
const PROPOSED = "Proposed: ";

const canonical = (_, value) =>
  value?.constructor === Object ? Object.fromEntries(Object.entries(value).sort()) : value;
export const same = (a, b) => JSON.stringify(a, canonical) === JSON.stringify(b, canonical);

export const intersect = (ours, theirs) =>
  ours
    .flatMap(([a, b]) => theirs.map(([c, d]) => [Math.max(a, c), Math.min(b, d)]))
    .filter(([start, stop]) => start < stop);

/** Give the ranges between these. */
export function gaps(ranges, steps) {
  const edges = [0, ...ranges.flat(), steps];
  const pairs = edges.flatMap((edge, at) => (at % 2 ? [] : [[edge, edges[at + 1]]]));
  return pairs.filter(([start, stop]) => start < stop);
}

/** Give the ranges under `keep`, in which an end of null is the recording's. */
export const ranges = (decision, steps) =>
  intersect((decision?.keep ?? [[0, null]]).map(([start, stop]) => [start, stop ?? steps]), [[0, steps]]);

/** Tell whether a typed `keep` runs past the recording's end, which other commands refuse. */
export const overruns = ({ decision, steps }) =>
  Boolean(steps && !decision?.drop && decision?.keep?.some(([start, stop]) => start >= steps || stop > steps));

/** Give the ranges that remain. A lag loses the steps for which the recording has no frame. */
export function remaining(decision, steps) {
  const lags = Object.values(decision?.lag ?? {});
  const framed = [-Math.min(0, ...lags), steps - Math.max(0, ...lags)];
  return decision?.drop ? [] : intersect(ranges(decision, steps), [framed]);
}

export const total = (ranges) => ranges.reduce((sum, [start, stop]) => sum + stop - start, 0);

export function withRanges(decision, steps, keep) {
  return { ...decision, keep: same(keep, [[0, steps]]) ? undefined : keep };
}

/** Move the first kept step, earlier or later. */
export function startAt(decision, steps, start) {
  const keep = ranges(decision, steps).map(([a, b], at) => [at ? a : 0, b]);
  return withRanges(decision, steps, intersect(keep, [[start, steps]]));
}

export function stopAt(decision, steps, stop) {
  const keep = ranges(decision, steps).map(([a, b], at, all) => [a, all[at + 1] ? b : steps]);
  return withRanges(decision, steps, intersect(keep, [[0, stop]]));
}

export function cut(decision, steps, range) {
  return withRanges(decision, steps, intersect(ranges(decision, steps), gaps([range], steps)));
}

/** Take back the trim or the cut that starts at this step. */
export function restore(decision, steps, start) {
  const keep = ranges(decision, steps);
  const before = keep.find((range) => range[1] === start);
  const after = keep.find((range) => range[0] > start);
  const others = keep.filter((range) => range !== before && range !== after);
  const joined = [before?.[0] ?? 0, after?.[1] ?? steps];
  return withRanges(decision, steps, [...others, joined].sort((a, b) => a[0] - b[0]));
}

/** Add a proposal to a decision. Of the steps, those that both keep remain. */
export function accept(decision, steps, proposal) {
  const { keep, tags = [], lag, cameras, note, ...rest } = proposal;
  const merged = {
    ...decision,
    ...rest,
    tags: [...new Set([...(decision?.tags ?? []), ...tags])],
    lag: { ...decision?.lag, ...lag },
    cameras: { ...decision?.cameras, ...cameras },
    note: decision?.note?.includes(note) ? decision.note : [decision?.note, note].filter(Boolean).join(", "),
  };
  return keep ? withRanges(merged, steps, intersect(ranges(decision, steps), ranges(proposal, steps))) : merged;
}

export const isAccepted = (decision, steps, proposal) =>
  Boolean(decision) && same({ ...tidy(accept(decision, steps, proposal)), note: 0 }, { ...decision, note: 0 });

/** Remove the keys that say nothing, as the server does. Null is no decision. */
export function tidy(decision) {
  const says = (value) => typeof value === "boolean" || Object.keys(value ?? {}).length;
  const entries = Object.entries(decision ?? {}).filter(([, value]) => says(value));
  return entries.length ? Object.fromEntries(entries) : null;
}

/** Tags and a note alone leave an episode undecided. */
export function verdict(decision) {
  if (decision?.stale) return "outdated";
  if (decision?.note?.startsWith(PROPOSED)) return "proposed";
  if (decision?.drop) return "dropped";
  if (["keep", "instruction", "cameras", "lag"].some((key) => decision?.[key])) return "edited";
  return decision?.drop === false ? "kept" : "undecided";
}

export const isOpen = (decision) => ["undecided", "outdated", "proposed"].includes(verdict(decision));

/** Make a decision a person's own: about the recording as it is now, and no longer a proposal. */
export function confirm(decision, drop) {
  const proposed = decision?.note?.startsWith(PROPOSED);
  const overruled = proposed && decision.drop && !drop;
  const note = overruled ? "" : proposed ? decision.note.slice(PROPOSED.length) : decision?.note;
  return { ...decision, drop, note, stale: null };
}

export const taskOf = (episode) => episode.decision?.instruction ?? episode.task ?? "";

export const spell = (ranges) => ranges.map(([start, stop]) => `${start}–${stop - 1}`).join(", ");

export const spellLag = (lag) =>
  Object.entries(lag).map(([name, steps]) => `${name} ${steps > 0 ? "+" : "−"}${Math.abs(steps)}`).join(", ");

export const spellCameras = (cameras) =>
  Object.entries(cameras).map(([name, source]) => `${name} ← ${source}`).join(", ");

/** Say what accepting a proposal does. */
export function describe(proposal, steps) {
  const parts = [
    proposal.drop && "Drop the episode",
    proposal.keep && `Remove steps ${spell(gaps(ranges(proposal, steps), steps))}`,
    proposal.cameras && "Swap the cameras back",
    proposal.lag && `Shift ${spellLag(proposal.lag)}`,
    proposal.instruction && `Relabel as “${proposal.instruction}”`,
    proposal.tags && `Tag ${proposal.tags.join(", ")}`,
  ];
  return parts.filter(Boolean).join("; ");
}
