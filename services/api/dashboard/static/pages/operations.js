import { h } from "../dom.js";
import { choice, narrowing, panel, search } from "../parts.js";
import { here } from "../place.js";
import { timeline } from "../timeline.js";

function filter() {
  const { workload, node, q, steps } = here();
  return { workload, node, q, steps };
}

const tools = () =>
  [narrowing("workload"), narrowing("node"), choice("steps", { "": "Main events", true: "Every step" }), search("Filter operations")];

export function operations() {
  const events = timeline(filter);
  return {
    load: () => Promise.all([events.load()]),
    view: () => [
      h("h1.unseen", "Operations"),
      panel("Operations", tools(), events.view()),
    ],
  };
}
