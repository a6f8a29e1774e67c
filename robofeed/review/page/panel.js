// The panel beside the curves: the open episode's findings with their proposals, and its decision.

import { accept, describe, isAccepted, overruns, ranges, remaining, spell, spellCameras, spellLag, total, verdict, withRanges } from "./decisions.js";
import { $, counted, el, fill, number, words } from "./dom.js";
import { compare, mountCameras, opened } from "./episode.js";
import { seek } from "./player.js";
import { edit, on, show, store } from "./store.js";

export function acceptOne(episode, finding) {
  if (!finding?.proposal) return;
  const label = describe(finding.proposal, episode.steps);
  edit(label, [episode], (decision) => accept(decision, episode.steps, finding.proposal));
}

export function toggleRecorded() {
  opened.asRecorded = !opened.asRecorded;
  mountCameras();
  draw();
}

const link = (text, onclick) => el("button.link", { onclick }, text);

function card(episode, finding, at) {
  const { kind, severity, key, message, fix, start, stop, proposal, twin } = finding;
  const other = twin && store.episodes[twin.episode];
  const steps = stop > start + 1 ? `steps ${spell([[start, stop]])}` : `step ${start}`;
  const accepted = proposal && isAccepted(episode.decision, episode.steps, proposal);
  return el(`li.${severity}`, {},
    el("header", {}, el("b", {}, words(kind)), start !== null && link(steps, () => seek(start))),
    el("p", {}, message, key && !message.includes(key) && el("span.soft", {}, ` (${key})`)),
    fix && !proposal && el("p.soft", {}, fix),
    other && el("p", {},
      link(opened.pair === finding ? "Hide the twin" : "Show beside it", () => compare(opened.pair === finding ? null : finding)),
      " · ", link("Open the twin", () => show(other))),
    proposal && el(`button.proposal.${accepted ? "accepted" : ""}`,
      { disabled: accepted, onclick: () => acceptOne(episode, finding) },
      describe(proposal, episode.steps), accepted ? el("span", {}, "✓") : at < 9 && el("kbd", {}, String(at + 1))));
}

function decisionRows(episode) {
  const { decision, steps } = episode;
  const { keep, instruction, cameras, lag, tags, note } = decision ?? {};
  const without = (key, value) => () =>
    edit(`Removed ${value ? "a tag" : `the ${key === "keep" ? "trims and cuts" : key}`}`, [episode],
      (d) => ({ ...d, [key]: value && d[key].filter((each) => each !== value) }));
  const remove = (key, value) =>
    el("button.remove", { onclick: without(key, value), ariaLabel: `Remove ${value ?? key}` }, "×");
  const left = total(remaining(decision, steps));
  const rows = {
    state: [el(`span.verdict.${verdict(decision)}`, {}, verdict(decision)),
      decision?.drop && verdict(decision) !== "dropped" && " drop",
      left > 0 && left < steps && el("span.soft", {}, ` ${number(left)} of ${counted(steps, "step")}`)],
    why: decision?.stale && ["The recording or its clock has changed since. Keep or drop it to confirm this decision, or clear it."],
    error: overruns(episode) && [
      el("b.wrong", {}, `Its \`keep\` runs past its ${counted(steps, "step")}, so other commands refuse it. `),
      link("End it at the last step", () => edit("Ended at the last step", [episode], (d) => withRanges(d, steps, ranges(d, steps))))],
    steps: keep && [spell(ranges(decision, steps)), remove("keep")],
    task: instruction && [instruction, remove("instruction")],
    cameras: cameras && [spellCameras(cameras), remove("cameras")],
    lag: lag && [spellLag(lag), remove("lag")],
    showing: (cameras || lag) && [link(opened.asRecorded ? "as recorded" : "as corrected", toggleRecorded)],
    tags: tags && tags.map((tag) => el("span.chip", {}, `#${tag}`, remove("tags", tag))),
    note: note && [el("span.note", { title: note }, note), remove("note")],
  };
  return Object.entries(rows).map(([name, value]) => value && [el("dt", {}, name), el("dd", {}, value)]);
}

function draw() {
  const episode = store.current;
  if (!episode) return;
  const problems = opened.episode === episode && opened.detail.steps ? opened.detail.problems : [];
  const { findings: general, failure } = store.datasets[episode.dataset];
  const none = failure || (store.checking ? "The check is still running." : "Nothing was found.");
  fill($("findings"),
    episode.findings.map((finding, at) => card(episode, finding, at)),
    !episode.findings.length && el("li.none", {}, none),
    problems.map((problem) => el("li.problem", {}, el("p", {}, problem))));
  $("general").hidden = !general.length;
  fill($("general").firstChild, `${counted(general.length, "finding")} on the whole dataset`);
  fill($("general").lastChild, general.map(({ key, message }) => el("li", {}, key && `${key}: `, message)));
  fill($("decision"), decisionRows(episode));
}

on("current opened decisions", draw);
