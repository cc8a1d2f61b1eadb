// The token, the requests made with it, and what their answers say about the cluster.

const STORED = "trimtab-token-v1";
const SIGNED_OUT = "trimtab-signed-out-v1";
const PATIENCE_MS = 10_000;

export class Failure extends Error {
  /** A status of 0 means that the api did not answer. */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export const session = {
  secret: null,
  token: null,
  emergency: null,
  outages: [],
  // Why the last poll brought nothing. It outlives the page that was open then.
  failure: null,
};

/** What is shown is the last that was known, and may no longer be so. */
export const isStale = () => Boolean(session.failure) || session.outages.some((outage) => outage.stale);

export const mayWrite = () => ["admin", "write"].includes(session.token.role);
export const isAdmin = () => session.token.role === "admin";

// A secret from a link or the form. It is stored only once the api has accepted it.
let offered;

/** Takes the secret that comes first: the one offered, this tab's, or the browser's. */
export function chooseSecret() {
  // A tab that slept through a sign-out gets no event, so it compares marks.
  const mark = localStorage.getItem(SIGNED_OUT) ?? "";
  if ((sessionStorage.getItem(SIGNED_OUT) ?? "") !== mark) {
    sessionStorage.removeItem(STORED);
    sessionStorage.setItem(SIGNED_OUT, mark);
  }
  const secret = offered?.secret ?? sessionStorage.getItem(STORED) ?? localStorage.getItem(STORED);
  if (secret !== session.secret) Object.assign(session, { secret, token: null, emergency: null, outages: [], failure: null });
}

export function signIn(secret, remember = false) {
  offered = { secret, remember };
  chooseSecret();
}

export function acceptSecret(token) {
  session.token = token;
  if (!offered) return;
  sessionStorage.removeItem(STORED);
  (offered.remember ? localStorage : sessionStorage).setItem(STORED, offered.secret);
  offered = null;
}

/** Forgets the secret that the api has refused, and no other. */
export function dropSecret() {
  offered = null;
  for (const storage of [sessionStorage, localStorage]) {
    if (storage.getItem(STORED) === session.secret) storage.removeItem(STORED);
  }
  chooseSecret();
}

/** In every tab, whichever token it has. */
export function signOut() {
  offered = null;
  localStorage.removeItem(STORED);
  localStorage.setItem(SIGNED_OUT, crypto.getRandomValues(new Uint32Array(2)).join("-"));
  chooseSecret();
}

export function queryOf(values) {
  const given = Object.entries(values).filter(([, value]) => value != null && value !== "" && value !== false);
  return given.length ? `?${new URLSearchParams(given)}` : "";
}

async function call(method, path, body) {
  if (!/^[!-~]+$/.test(session.secret)) throw new Failure(401, "that holds characters that no token has");
  let response, answer;
  try {
    response = await fetch(`v1/${path}`, {
      method,
      body,
      headers: { Authorization: `Bearer ${session.secret}` },
      cache: "no-store",
      redirect: "error",
      signal: AbortSignal.timeout(PATIENCE_MS),
    });
    answer = await response.json();
  } catch {
    throw new Failure(0, "the api does not answer");
  }
  // These answers have passed the gate, which is what adds the headers.
  if (response.ok || [400, 404, 409, 503].includes(response.status)) {
    session.emergency = JSON.parse(response.headers.get("Trimtab-Emergency"));
    session.outages = JSON.parse(response.headers.get("Trimtab-Outages")) ?? [];
  }
  if (!response.ok) throw new Failure(response.status, answer.error ?? `HTTP ${response.status}`);
  return answer;
}

export const get = (path, query = {}) => call("GET", path + queryOf(query));
export const post = (path, body = {}) => call("POST", path, JSON.stringify(body));
export const pathOf = (...segments) => segments.map(encodeURIComponent).join("/");

/** For a part of a page: its failure is a value to show there, unless it concerns the whole page. */
export function partly(failure) {
  if (!(failure instanceof Failure) || [0, 401].includes(failure.status)) throw failure;
  return failure;
}
