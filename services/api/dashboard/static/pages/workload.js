import { workloadActions } from "../actions.js";
import { actor, following } from "../actors.js";
import { workloadAdvice } from "../advice.js";
import { get, pathOf } from "../api.js";
import { h } from "../dom.js";
import { age, amounts, count } from "../format.js";
import { usageGraphs } from "../graphs.js";
import { ago, badge, heading, muted, panel, progress, prose, stat, table } from "../parts.js";
import { to } from "../place.js";
import { loadReplicas, replicasPanel } from "../replicas.js";
import { loadRuns, runActions, runFigures, runsPanel, scheduleFacts } from "../runs.js";
import { timeline } from "../timeline.js";
import { routesPanel, trafficFigures } from "../traffic.js";
import { volumesPanel } from "../volumes.js";
import { loadWhy, whyPanel } from "../why.js";

const written = (value) => (typeof value === "string" ? value : JSON.stringify(value));

const change = (each) =>
  h(".change", `${each.field}: `, each.old != null && [h("del", written(each.old)), " "], each.new != null && h("ins", written(each.new)));

function standing(version, workload) {
  if (version.current) return workload.awaits_promotion ? badge("rolling", "canary") : badge("ok", "current");
  if (version.version === workload.stable) return badge("ok", "stable");
  return version.abandoned && badge("rolled-back", "rolled back from");
}

const versionColumns = (workload) => ({
  Version: (row) => [h("span", row.version), standing(row, workload)],
  "Running.number": (row) => row.running || muted(0),
  "Age.number": (row) => ago(row.created_at),
  By: (row) => [actor(row, ""), following(row)],
  "Change.wide": (row) => [
    h("details", h("summary", prose(row.reason || "applied")), h("pre", JSON.stringify(row.document, null, 2))),
    row.diff?.map(change),
  ],
});

function figures(row) {
  const of = (number) => [count(number), h("small", `of ${count(row.desired)}`)];
  const ofReplicas = [
    row.type === "batch" ? stat("Complete", of(row.complete), progress(row)) : stat("Healthy", of(row.healthy), progress(row)),
    row.type === "batch"
      ? stat("Running", count(row.running))
      : stat(`On version ${row.version}`, of(row.up_to_date), h(".note", `changed ${age(row.updated_at)} ago`)),
    stat("Waiting", count(row.pending)),
  ];
  return h(".stats",
    row.runs.on_demand ? runFigures(row) : ofReplicas,
    stat("Type", row.type, h(".note", `each replica books ${amounts(row.resources)}`), row.autoscale && h(".note", `scales itself from ${row.autoscale.min} to ${row.autoscale.max}`)));
}

export function workload({ name }) {
  const events = timeline(() => ({ workload: name, steps: true }), 15);
  const graphs = usageGraphs(() => name);
  const advice = workloadAdvice(name);
  const loadRest = () => Promise.all([
    get("dashboard/workload", { name }),
    get(pathOf("workloads", name, "history")),
    loadReplicas({ workload: name }),
    loadWhy("workload", name),
    loadRuns(name),
    events.load(),
  ]);
  function load() {
    graphs.load({ kind: "workload", name });
    advice.load();
    return loadRest();
  }
  const view = ([row, versions, replicas, why, runs]) => [
    heading(row.name, {
      above: [h("a", { href: to("workloads") }, "Workloads"), " / ", h("a", { href: to("workloads", { tenant: row.tenant }) }, row.tenant)],
      state: row.status,
      actions: [h("a.button", { href: to("logs", { name }) }, "Logs"), runActions(row), workloadActions(row, versions)],
    }),
    figures(row),
    trafficFigures(row),
    scheduleFacts(row),
    whyPanel(why),
    graphs.view(),
    advice.view(),
    routesPanel(row.routes),
    volumesPanel(row.volumes),
    row.runs.on_demand && runsPanel(runs),
    replicasPanel(replicas, { onNode: false }),
    row.runs.any && !row.runs.on_demand && runsPanel(runs),
    panel("Versions", null, table(versionColumns(row), versions.toReversed(), (each) => each.version)),
    panel("Latest operations", h("a", { href: to("operations", { workload: name, steps: true }) }, "All of this workload"), events.view()),
  ];
  return { load, view, drawn: graphs.drawn };
}
