// What `trimtab advise` says: the pieces of the Advice page, and a workload's panel.

import { Failure, get } from "./api.js";
import { h } from "./dom.js";
import { age, amount, count, plural, sentence } from "./format.js";
import { ago, badge, muted, panel, prose, stat, table, trouble } from "./parts.js";
import { redraw } from "./place.js";

/**
 * As the api gives them.
 * @typedef {Record<string, number>} Amounts
 * @typedef {{code: string, reason: string}} Remark
 * @typedef {{slot: string, estimate: Amounts}} Slot
 * @typedef {{tenant: string, name: string, replicas: number, action: string, confidence: string, history_s: number,
 *   booked: Amounts, used: Amounts, estimate: Amounts, advised: Amounts, frees: Amounts, frees_nodes: number?,
 *   slots: Slot[], remarks: Remark[], patch: string?}} Row
 * @typedef {{workloads: {rows: Row[], offset: number, size: number, total: number}, actions: Record<string, number>,
 *   frees: Amounts, frees_nodes: number, remarks: Remark[], made_at: number,
 *   nodes: {present: number, as_booked: number, as_advised: number, complete: boolean}}} Advice
 */

/** The states whose colours the actions take. @type {Record<string, string>} */
const LIKE = { grow: "degraded", capped: "problem", shrink: "waiting", keep: "ok" };

/** @param {Row} row */
export const actionBadge = (row) => badge(LIKE[row.action] ?? "unknown", row.action);

/** @param {string} resource @param {number} value */
export const signed = (resource, value) => `${value < 0 ? "−" : ""}${amount(resource, Math.abs(value))}`;

/** @param {Row} row @param {string} resource */
export function change({ action, booked, advised, estimate }, resource) {
  const [now, next] = [booked, advised].map((each) => amount(resource, each[resource]));
  if (advised[resource] !== booked[resource]) return [muted(`${now} → `), next];
  return [now, action === "wait" && estimate[resource] < booked[resource] && muted(` (${amount(resource, estimate[resource])}?)`)];
}

/** @param {Row} row */
export const historyOf = (row) => (row.history_s ? age(Date.now() / 1000 - row.history_s) : "–");

/** @param {string} patch */
export const patchLine = (patch) => h(".patch", h("code", patch));

/** @param {Advice} advice */
export const troubles = (advice) => advice.remarks.map(({ reason }) => trouble({ message: reason }));

/** @param {Advice} advice */
export const madeAt = (advice) => muted("as of ", ago(advice.made_at, " ago"));

/** @param {Row} row @param {string} title @param {string} resource @param {string} when */
function booking(row, title, resource, when) {
  const [used, frees] = [row.used[resource], row.frees[resource]];
  return stat(title, change(row, resource),
    h(".note", used != null && h("span", `uses ${amount(resource, used)} ${when}`),
      frees !== 0 && h("span", `${frees > 0 ? "frees" : "takes"} ${amount(resource, Math.abs(frees))} in all`)));
}

/** @param {Row} row */
const grounds = (row) => [
  h(".stats.within",
    booking(row, "CPU a replica", "cpu", "when busy"),
    booking(row, "Memory a replica", "memory", "at its peak"),
    stat("Nodes freed", row.frees_nodes == null ? "?" : count(row.frees_nodes), h(".note", `by its ${plural(row.replicas, "replica")} alone`)),
    stat("How sure", row.confidence)),
  h(".advice",
    h("ul", row.remarks.map(({ reason }) => h("li", prose(sentence(reason))))),
    row.patch && [h("p", prose("Put this in place of `resources` in its document, and apply it:")), patchLine(row.patch)]),
  row.slots.length > 0 && table({
    Slot: (/** @type {Slot} */ { slot }) => slot,
    CPU: (/** @type {Slot} */ { estimate }) => amount("cpu", estimate.cpu),
    "Memory.wide": (/** @type {Slot} */ { estimate }) => amount("memory", estimate.memory),
  }, row.slots, (/** @type {Slot} */ { slot }) => slot),
];

/**
 * It comes by itself, so that it does not hold up the rest of the page.
 * @param {string} name
 */
export function workloadAdvice(name) {
  /** @type {Advice | Failure | null} */
  let shown = null;
  let asking = false;

  async function load() {
    if (asking) return;
    asking = true;
    const answer = await get("dashboard/advice", { name }).catch((error) => error);
    asking = false;
    if (answer instanceof Error && !(answer instanceof Failure)) throw answer;
    shown = answer ?? shown;
    redraw();
  }

  function view() {
    // A framework's task gets no advice.
    if (shown instanceof Failure) return shown.status !== 400 && panel("Advice", null, trouble(shown));
    const row = shown?.workloads.rows[0];
    if (!shown || !row) return panel("Advice", null, h(".loading", "Reading the history…"));
    return panel("Advice", [madeAt(shown), actionBadge(row)], troubles(shown), grounds(row));
  }

  return { load, view };
}
