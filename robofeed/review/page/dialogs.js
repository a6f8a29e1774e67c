// The dialogs: a line of text to type, and the totals by task.

import { isOpen, remaining, taskOf, total } from "./decisions.js";
import { $, duration, el, fill, number } from "./dom.js";
import { filterByTask } from "./list.js";
import { store } from "./store.js";

const MOST_TASKS = 500;

export function openDialog(kind, title, ...content) {
  const close = el("button.remove", { type: "button", ariaLabel: "Close", tabIndex: -1, onclick: () => $("dialog").close() }, "×");
  $("dialog").className = kind;
  fill($("dialog"), el("div", {}, el("h2", {}, title, close), content)).showModal();
}

/** Ask for a line of text, and give it to `then` unless the dialog is closed first. */
export function ask({ title, hint, value = "", choices = [] }, then) {
  const input = el("input", { value, autofocus: true, autocomplete: "off", ariaLabel: title });
  input.setAttribute("list", "choices");
  const options = [...new Set(choices)].filter(Boolean).slice(0, MOST_TASKS).map((text) => new Option(text));
  const onsubmit = (event) => {
    event.preventDefault();
    $("dialog").close();
    then(input.value.trim());
  };
  const form = el("form", { onsubmit }, input, el("button.accent", {}, "Save", el("kbd", {}, "↵")));
  openDialog("ask", title, form, el("datalist", { id: "choices" }, options), el("p.soft", {}, hint));
  input.select();
}

/** Add up what is recorded and what remains. `seconds` is NaN where an episode has no rate. */
export function totals(episodes) {
  const sum = { episodes: episodes.length, kept: 0, undecided: 0, steps: 0, keptSteps: 0, seconds: 0 };
  for (const { decision, steps, hz } of episodes) {
    const left = decision ? total(remaining(decision, steps)) : steps;
    sum.kept += !decision?.drop;
    sum.undecided += isOpen(decision);
    sum.steps += steps;
    sum.keptSteps += left;
    if (left) sum.seconds += left / (hz || NaN);
  }
  return sum;
}

function totalsRow(label, sum, most) {
  const outOf = (part, whole) => el("td", {}, number(part), el("span.soft", {}, ` of ${number(whole)}`));
  const bar = (steps) => ({ style: { width: `${(100 * steps) / most}%` } });
  return el("tr", {}, el("th", {}, label), outOf(sum.kept, sum.episodes), outOf(sum.keptSteps, sum.steps),
    el("td", {}, Number.isNaN(sum.seconds) ? "" : duration(sum.seconds)), el("td", {}, number(sum.undecided)),
    el("td.share", {}, most && el("div", {}, el("i", bar(sum.steps)), el("i", bar(sum.keptSteps)))));
}

export function showTotals() {
  const tasks = [...Map.groupBy(store.episodes, taskOf)]
    .map(([task, episodes]) => [task, totals(episodes)])
    .sort((a, b) => b[1].steps - a[1].steps);
  const rows = tasks.slice(0, MOST_TASKS).map(([task, sum]) => {
    const onclick = () => ($("dialog").close(), filterByTask(task));
    return totalsRow(el("button.link", { onclick }, task || "no instruction"), sum, tasks[0][1].steps);
  });
  const head = ["task", "episodes", "steps", "time", "undecided", ""].map((name) => el("th", {}, name));
  openDialog("totals", "What remains, by task",
    el("table", { tabIndex: -1, autofocus: true }, el("thead", {}, el("tr", {}, head)),
      el("tbody", {}, rows), el("tfoot", {}, totalsRow("all", totals(store.episodes), 0))),
    tasks.length > MOST_TASKS && el("p.soft", {}, `These are the ${MOST_TASKS} largest of ${number(tasks.length)} tasks.`),
    store.checking && el("p.soft", {}, "Lengths and tasks are complete once the check has ended."));
}

$("dialog").onpointerdown = (event) => event.target === $("dialog") && $("dialog").close();
