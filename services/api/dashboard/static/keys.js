import { inform } from "./dialogs.js";
import { h } from "./dom.js";
import { to } from "./place.js";
import { switchTheme } from "./theme.js";

const PAGES = { f: "fleet", w: "workloads", o: "operations", t: "tenants", a: "advice", l: "logs" };
const HELP = {
  "g f": "Fleet", "g w": "Workloads", "g o": "Operations", "g t": "Tenants", "g a": "Advice", "g l": "Logs",
  "/": "Filter", "j k": "Next and previous row", "← ↑ ↓ →": "Move about the heat map", Enter: "Open",
  Esc: "Leave a field, or close a dialog", d: "Light or dark", "?": "These keys",
};

export const showKeys = () =>
  inform("Keyboard", h("dl.keys", Object.entries(HELP).map(([keys, meaning]) => [h("dt", keys.split(" ").map((key) => h("kbd", key))), h("dd", meaning)])));

function step(by) {
  const rows = [...document.querySelectorAll("[data-row]:has(a)")];
  const index = rows.indexOf(document.activeElement.closest("[data-row]"));
  rows[Math.max(0, index + by)]?.querySelector("a").focus();
}

const ACTIONS = {
  "/": () => document.querySelector("input[type=search]")?.focus(),
  j: () => step(1),
  k: () => step(-1),
  d: switchTheme,
  "?": showKeys,
};

let previous;

export function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || document.querySelector("dialog[open]")) return;
  if (event.target.matches("input, select")) {
    if (event.key === "Escape") {
      // A search field would clear itself.
      event.preventDefault();
      event.target.blur();
    }
    return;
  }
  if (previous === "g" && PAGES[event.key]) location.hash = to(PAGES[event.key]);
  else if (ACTIONS[event.key]) {
    event.preventDefault();
    ACTIONS[event.key]();
  }
  previous = event.key;
}
