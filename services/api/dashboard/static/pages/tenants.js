import { get } from "../api.js";
import { h } from "../dom.js";
import { amount, amounts, count, percent } from "../format.js";
import { badge, empty, muted, pager, panel, search, table } from "../parts.js";
import { here, to } from "../place.js";

const PAGE = 100;

function name(row) {
  const levels = row.name.split("/");
  const above = levels.slice(0, -1).map((level) => `${level}/`).join("");
  return h("a.name.nested", { href: to("workloads", { tenant: row.name }), "--depth": levels.length - 1 }, above && muted(above), levels.at(-1));
}

/** A token is not told how large a limit is that it shares with tenants that it does not see. */
function limits(row) {
  const above = row.limits_above.map(({ tenant, resource, amount }) =>
    h("", amount == null ? resource : amounts({ [resource]: amount }), muted(` under the limit of ${tenant}`)));
  return above.length ? [amounts(row.limit), above] : amounts(row.limit) || muted("none");
}

const COLUMNS = {
  Tenant: name,
  "Weight.number.minor": (row) => row.weight,
  "Share.number.minor": (row) => percent(row.share),
  ".minor": (row) => h(".progress", { title: "The largest fraction that it books of any of the fleet's resources" }, h("span.outdated", { "--share": row.share })),
  "Waiting.number": (row) => (row.waiting ? badge("pending", count(row.waiting)) : muted(0)),
  "Limit.folded": limits,
  "CPU booked.number": (row) => amount("cpu", row.booked.cpu),
  "Memory booked.number": (row) => amount("memory", row.booked.memory),
  Guarantee: (row) => amounts(row.guarantee) || muted("none"),
};

export function tenants() {
  function view(all) {
    const { q = "" } = here();
    const rows = all.filter((row) => row.name.toLowerCase().includes(q.trim().toLowerCase()));
    const offset = Number(here().offset) || 0;
    const none = q ? empty("No tenant matches") : empty("No tenants yet", "One appears with its first workload, or with a document of `kind: tenant`.");
    return [
      h("h1.unseen", "Tenants"),
      panel("Tenants", search("Filter tenants"),
        rows.length ? table(COLUMNS, rows.slice(offset, offset + PAGE), (row) => row.name) : none,
        pager({ offset, size: PAGE, total: rows.length })),
    ];
  }
  return { load: () => get("tenants"), view };
}
