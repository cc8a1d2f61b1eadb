import { get, isStale } from "../api.js";
import { h } from "../dom.js";
import { count, resourceName } from "../format.js";
import { cards, legend, tileMap } from "../heatmap.js";
import { badge, choice, empty, loadStat, narrowing, panel, search, stat } from "../parts.js";
import { here, to } from "../place.js";
import { timeline } from "../timeline.js";

const sum = (counts) => Object.values(counts).reduce((total, number) => total + number, 0);

/** The states other than the `usual` ones, each a link to those that are in it. */
function exceptions(counts, usual, linkTo) {
  const odd = Object.keys(counts).filter((state) => !usual.includes(state)).sort();
  if (!odd.length && isStale()) return h(".note", badge("unknown", "cannot be seen now"));
  if (!odd.length) return h(".note", sum(counts) ? badge(usual[0], `all ${usual.filter((state) => counts[state]).join(" or ")}`) : "none yet");
  return h(".note", odd.map((state) => h("a", { key: state, href: linkTo(state) }, badge(state, `${count(counts[state])} ${state}`))));
}

const totals = ({ nodes, workloads, replicas, totals }) =>
  h(".stats",
    stat("Nodes", count(sum(nodes)), exceptions(nodes, ["ready"], (state) => to("fleet", { state }))),
    stat("Workloads", count(sum(workloads)), exceptions(workloads, ["steady", "complete"], (status) => to("workloads", { status }))),
    stat("Replicas", [count(replicas.healthy), h("small", isStale() ? "were healthy" : "healthy")],
      h(".note", replicas.pending ? badge("pending", `${count(replicas.pending)} waiting`) : "none waiting")),
    Object.entries(totals).map(([resource, load]) => loadStat(resource, load)));

export function fleet() {
  const recent = timeline(() => ({}), 8);
  const tiles = tileMap();

  async function load() {
    const { resource, q, state, label } = here();
    const [data] = await Promise.all([get("dashboard/fleet", { resource, q, state, label }), recent.load()]);
    return data;
  }

  function map(data, measure) {
    if (data.pools.length) return [tiles(data.pools, data.resource, measure), legend(true, measure)];
    if (data.cards.length) return [cards(data.cards, data.resource, measure), legend(false, measure)];
    return sum(data.nodes)
      ? empty("No node matches", "Filter by name, state, pool, or a label such as `zone=a`.")
      : empty("No node has joined yet", "Run `trimtab node token` here, and `trimtab agent --join TOKEN` on the machine.");
  }

  function view(data) {
    const measured = data.resource !== "gpu";
    const measure = here().by === "booked" || !measured ? "booked" : "used";
    const resources = Object.fromEntries(Object.keys(data.totals).map((each) => [each, resourceName(each)]));
    return [
      h("h1.unseen", "Fleet"),
      totals(data),
      panel("Nodes",
        [narrowing("state"), narrowing("label"), choice("resource", resources, data.resource), measured && choice("by", { used: "Used", booked: "Booked" }, measure), search("Filter nodes")],
        map(data, measure)),
      panel("Latest operations", h("a", { href: to("operations") }, "All operations"), recent.view()),
    ];
  }

  return { load, view };
}
