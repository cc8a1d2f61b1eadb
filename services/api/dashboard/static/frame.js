// What surrounds every page, and what stands in for them until the user has signed in.

import { isStale, session, signIn, signOut } from "./api.js";
import { field } from "./dialogs.js";
import { h } from "./dom.js";
import { clock, sentence } from "./format.js";
import { showKeys } from "./keys.js";
import { badge, button, prose, trouble } from "./parts.js";
import { refresh, to } from "./place.js";
import { switchTheme } from "./theme.js";

const SECTIONS = ["fleet", "workloads", "operations", "tenants", "advice", "logs"];

const brand = () => [h("img", { src: "static/logo.svg", alt: "", width: 22, height: 22 }), "Trimtab"];
const banner = (look, title, text) => h(".banner", { key: title, class: look }, h("strong", title), " ", prose(text));

function warnings(currentAt) {
  const { failure, outages } = session;
  const since = currentAt ? `Last up to date at ${clock(currentAt)}.` : "";
  // With no answer, what the api last said of the others is old too.
  if (failure && !(failure.status === 503 && outages.length)) {
    return banner("stale", failure.status === 0 ? "The api is unreachable." : `${sentence(failure.message)}.`, `${since} Trying again.`);
  }
  return outages.map((outage) => banner("stale", `${sentence(outage.reason)}.`, outage.stale ? since : ""));
}

function liveness(answered) {
  if (isStale()) return badge("problem", "not live");
  if (!answered) return badge("unknown", "connecting");
  return session.outages.length ? badge("degraded", "partly down") : badge("ok", "live");
}

export function frame({ section, answered, currentAt }, content) {
  const { token, emergency } = session;
  return [
    button("Skip to content", () => document.querySelector("main").focus(), { class: "skip" }),
    h(".top",
      h("header.bar",
        h("a.brand", { href: to("fleet") }, brand()),
        h("nav", SECTIONS.map((each) => h("a", { href: to(each), "aria-current": each === section && "page" }, sentence(each)))),
        h(".session",
          liveness(answered),
          token && h("span.who", { title: token.name }, token.role, token.tenant && ` · ${token.tenant}`),
          button("Theme", switchTheme), button("Keys", showKeys),
          button("Sign out", () => (signOut(), refresh())))),
      h("", { role: "alert" },
        emergency && banner("emergency", `Emergency since ${clock(emergency.since)}.`, sentence(emergency.reason)),
        warnings(currentAt))),
    h("main", { tabindex: -1, class: isStale() && "stale" }, content),
  ];
}

export function signInForm(failure) {
  function onsubmit(event) {
    event.preventDefault();
    const values = new FormData(event.target);
    signIn(values.get("token").trim(), values.has("remember"));
    refresh();
  }
  return h("main.sign-in", h("form.panel", { onsubmit },
    h("h1.brand", brand()),
    field("Token", h("input", { name: "token", type: "password", required: true, autofocus: true, autocomplete: "off" })),
    h("", { role: "alert" }, failure && trouble(failure)),
    h("label.check", h("input", { type: "checkbox", name: "remember" }), "Stay signed in on this browser"),
    h("button.primary", "Sign in"),
    h("p.muted", prose("`trimtab dashboard` signs in for you, and `trimtab token create` makes a token for somebody else."))));
}
