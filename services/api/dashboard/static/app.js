// Polls for the open page's data, and draws it. A page is a function that returns `load` and `view`.

import { Failure, acceptSecret, chooseSecret, dropSecret, get, isStale, session, signIn } from "./api.js";
import { closeDialog, toast } from "./dialogs.js";
import { h, render } from "./dom.js";
import { sentence } from "./format.js";
import { frame, signInForm } from "./frame.js";
import { onKey } from "./keys.js";
import { advice } from "./pages/advice.js";
import { fleet } from "./pages/fleet.js";
import { logs } from "./pages/logs.js";
import { node } from "./pages/node.js";
import { operations } from "./pages/operations.js";
import { replica } from "./pages/replica.js";
import { run } from "./pages/run.js";
import { tenants } from "./pages/tenants.js";
import { workload } from "./pages/workload.js";
import { workloads } from "./pages/workloads.js";
import { empty } from "./parts.js";
import { here } from "./place.js";

const POLL_MS = 2000;
const SLOW_MS = 5000;
const PAGES = new Map(Object.entries({ fleet, node, workloads, workload, run, replica, operations, tenants, advice, logs }));
const SECTIONS = { node: "fleet", workload: "workloads", run: "workloads", replica: "workloads" };

const missing = () => ({ load: () => Promise.reject(new Failure(404, "the dashboard has no such page")) });

// The open page, with its `data`, or the `failure` that it has in place of any.
let visit;
// When a poll was last answered, and when one last was with the nodes in sight.
let answeredAt, currentAt;
let refusal;
let timer;
let wanted;

function content({ page, data, failure }) {
  if (failure) return h(".panel", empty(failure.status === 404 ? "Not found" : "This cannot be shown", sentence(failure.message)));
  return data ? page.view(data) : h(".loading", session.failure ? "" : "Loading…");
}

const isAboutThePage = (failure) => [400, 403, 404].includes(failure.status);

function draw() {
  const { page, name } = here();
  const signedIn = session.token || (session.secret && !document.querySelector(".sign-in"));
  const warning = session.emergency ? "Emergency · " : isStale() ? "Not live · " : "";
  const answered = Date.now() / 1000 - answeredAt < (POLL_MS + SLOW_MS) / 1000;
  document.title = `${warning}${signedIn ? name ?? sentence(page) : "Sign in"} · Trimtab`;
  render(document.getElementById("app"), signedIn
    ? frame({ section: SECTIONS[page] ?? page, answered, currentAt }, content(visit))
    : signInForm(session.failure ?? refusal));
  if (signedIn && visit.data) visit.page.drawn?.();
}

function startVisit() {
  const place = here();
  visit = { page: (PAGES.get(place.page) ?? missing)(place), secret: session.secret };
}

/** Nothing that one token fetched, or was asked to confirm, is shown to the next. */
function followSecret() {
  chooseSecret();
  if (visit.secret === session.secret) return;
  closeDialog();
  startVisit();
  draw();
}

function refused(failure) {
  dropSecret();
  if (session.secret) toast(`${sentence(failure.message)}. Going back to the token that this browser had.`);
  else refusal = failure;
  wanted = true;
  followSecret();
}

async function load() {
  followSecret();
  const current = visit;
  if (!session.secret) return;
  try {
    const token = session.token ?? (await get("tokens/self"));
    if (current.secret !== session.secret) return;
    acceptSecret(token);
    refusal = null;
    Object.assign(current, { data: await current.page.load(), failure: null });
  } catch (failure) {
    if (!(failure instanceof Failure)) reportError(failure);
    if (current.secret !== session.secret) return;
    if (failure.status === 401 || (failure.status === 403 && !session.token)) return refused(failure);
    if (!isAboutThePage(failure)) {
      session.failure = failure;
      return;
    }
    current.failure = failure;
  }
  session.failure = null;
  answeredAt = Date.now() / 1000;
  if (!isStale()) currentAt = answeredAt;
}

function overdue() {
  session.failure ??= new Failure(504, "the api is slow to answer");
  draw();
}

// One poll runs at a time, so answers cannot overtake each other. `timer` is null while one runs.
async function poll() {
  timer = null;
  wanted = false;
  const watch = setTimeout(overdue, SLOW_MS);
  try {
    if (document.hidden) return;
    await load();
    draw();
  } finally {
    clearTimeout(watch);
    timer = setTimeout(poll, wanted ? 0 : POLL_MS);
  }
}

function refresh() {
  wanted = true;
  if (timer === null) return;
  clearTimeout(timer);
  timer = setTimeout(poll);
}

function navigate() {
  const handed = new URLSearchParams(location.hash.slice(1)).get("token");
  if (handed) {
    history.replaceState(null, "", "#/fleet");
    signIn(handed);
  }
  chooseSecret();
  closeDialog();
  startVisit();
  draw();
  refresh();
}

addEventListener("hashchange", () => {
  navigate();
  scrollTo(0, 0);
  document.querySelector("main").focus({ preventScroll: true });
});
addEventListener("redraw", draw);
for (const event of ["refresh", "storage"]) addEventListener(event, () => (followSecret(), refresh()));
addEventListener("keydown", onKey);
document.addEventListener("visibilitychange", () => (followSecret(), draw(), refresh()));
navigate();
