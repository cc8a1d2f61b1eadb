import { actionBadge, change, historyOf, madeAt, patchLine, signed, troubles } from "../advice.js";
import { get } from "../api.js";
import { h } from "../dom.js";
import { count, plural } from "../format.js";
import { choice, empty, muted, pager, panel, prose, search, stat, table, workloadLink } from "../parts.js";
import { here } from "../place.js";

/** @typedef {import("../advice.js").Advice} Advice */
/** @typedef {import("../advice.js").Row} Row */

const ACTIONS = ["capped", "grow", "shrink", "wait", "keep", "unknown"];

/** @type {Record<string, (row: Row) => unknown>} */
const COLUMNS = {
  Workload: (row) => workloadLink(row.tenant, row.name),
  Advice: actionBadge,
  "CPU.number": (row) => change(row, "cpu"),
  "Memory.number": (row) => change(row, "memory"),
  "Frees.number.minor": ({ frees }) =>
    [frees.cpu && `${signed("cpu", frees.cpu)} cpu`, frees.memory && signed("memory", frees.memory)].filter(Boolean).join(", ") || muted("–"),
  "Nodes.number.minor": (row) => row.frees_nodes || muted(row.frees_nodes == null ? "?" : "–"),
  Sure: (row) => row.confidence,
  "History.number.minor": historyOf,
  "Patch and notes.wide.minor": (row) => [
    row.patch && patchLine(row.patch),
    muted(prose(row.remarks.filter(({ code }) => code !== "advice_history").map(({ reason }) => reason).join("; "))),
  ],
};

/** @param {Advice} advice */
function totals({ frees, frees_nodes: freed, nodes }) {
  const about = nodes.complete ? "" : "about ";
  const title = (/** @type {string} */ what, /** @type {number} */ value) => `${what} ${value < 0 ? "to add" : "freed"}`;
  return h(".stats",
    stat(title("Nodes", freed), about + count(Math.abs(freed)), h(".note", `${count(nodes.as_booked)} needed as booked, ${count(nodes.as_advised)} as advised`)),
    stat(title("Cores", frees.cpu), signed("cpu", Math.abs(frees.cpu))),
    stat(title("Memory", frees.memory), signed("memory", Math.abs(frees.memory))),
    stat("The cluster has", plural(nodes.present, "node")));
}

export function advice() {
  async function load() {
    /** @type {Record<string, string>} */
    const { q, action, offset } = here();
    return { made: await get("dashboard/advice", { q, action, offset }) };
  }

  /** @param {{made: Advice?}} data */
  function view({ made }) {
    if (!made) return h(".loading", "Reading the history…");
    /** @type {Record<string, string>} */
    const { q, action } = here();
    const actions = ACTIONS.filter((each) => made.actions[each] || each === action).map((each) => [each, `${each} ${count(made.actions[each] ?? 0)}`]);
    const tools = [madeAt(made), actions.length > 0 && choice("action", { "": "all", ...Object.fromEntries(actions) }), search("Filter workloads")];
    const { rows } = made.workloads;
    return [
      h("h1.unseen", "Advice"),
      totals(made),
      panel("Advice", tools, troubles(made),
        rows.length ? table(COLUMNS, rows, (/** @type {Row} */ row) => `${row.tenant}/${row.name}`) : empty(q || action ? "No workload matches" : "No workloads yet", ""),
        pager(made.workloads)),
    ];
  }

  return { load, view };
}
