// Starts the page, and keeps its top bar and its address up to date.

import "./commands.js";
import { isOpen } from "./decisions.js";
import { totals } from "./dialogs.js";
import { $, counted, duration, el, fill, number, toast } from "./dom.js";
import { fullName } from "./list.js";
import { player } from "./player.js";
import { on, refresh, show, start, store } from "./store.js";

const address = (episode) => `#${new URLSearchParams({ episode: fullName(episode) })}`.replaceAll("%2F", "/");

function addressed() {
  const name = new URLSearchParams(location.hash.slice(1)).get("episode");
  return store.episodes.find((episode) => fullName(episode) === name);
}

let addressTimer;
on("current", () => {
  clearTimeout(addressTimer); // Browsers limit how often the address may change.
  addressTimer = setTimeout(() => store.current && history.replaceState(null, "", address(store.current)), 200);
});

/** The episode that the page chose itself. Until the person acts, a worse one may replace it. */
let offered = null;

on("episodes", () => {
  $("title").textContent = store.title;
  document.title = `${store.title} · robofeed review`;
  const worst = store.shown.find(({ decision }) => isOpen(decision)) ?? store.shown[0];
  if (!store.current) return show(addressed() ?? (offered = worst));
  const flagged = store.episodes.filter(({ findings }) => findings.length).length;
  toast(`The check has flagged ${counted(flagged, "episode")}, and the list is sorted again.`);
  if (store.current === offered && !store.done.length && !player.step) show((offered = worst));
});

on("decisions", () => {
  const sum = totals(store.episodes);
  const time = sum.seconds ? ` · ${duration(sum.seconds)}` : "";
  const steps = store.checking ? "" : ` · ${counted(sum.keptSteps, "step")}${time}`;
  fill($("remaining"), `${number(sum.kept)} of ${counted(sum.episodes, "episode")} remain${sum.episodes === 1 ? "s" : ""}${steps}`, el("kbd", {}, "S"));
  const decided = sum.episodes - sum.undecided;
  $("progress").querySelector("i").style.width = `${(100 * decided) / sum.episodes}%`;
  $("decided").textContent = `${number(decided)} decided`;
});

on("status", () => {
  const { checking, problem, unsaved, files } = store;
  $("checking").textContent = checking ?? "";
  const saved = store.done.length || store.undone.length ? "Saved in" : "Saves to";
  $("saving").textContent = unsaved ? `Saving ${counted(unsaved, "edit")}…` : problem ? "Cannot save" : `${saved} ${files.map((file) => file.split("/").pop()).join(", ")}`;
  Object.assign($("saving"), { title: files.join("\n"), className: unsaved || problem ? "busy" : "" });
  Object.assign($("banner"), { textContent: problem, hidden: !problem });
});

addEventListener("hashchange", () => show(addressed() ?? store.current));
addEventListener("focus", refresh);
addEventListener("beforeunload", (event) => store.unsaved && event.preventDefault());
start();
