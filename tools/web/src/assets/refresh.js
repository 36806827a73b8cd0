// Keeps a page fresh by fetching it again, and says so loudly when it cannot. Every page is complete without this script.

import { patch } from "./patch.js";

const EVERY_MS = 2000;
/** A request that takes longer is still waited for, but the page no longer passes for live. */
const LATE_MS = 4000;
const PATIENCE_MS = 15000;

const [main, visitor, pulse, outage] = ["content", "visitor", "pulse", "outage"].map((id) => document.getElementById(id));
let title = document.title;
let updated = new Date();
let timer = null;

// The cookie has taken over from the token, which should not be bookmarked or copied with the address.
const address = new URL(location.href);
if (address.searchParams.has("token") && navigator.cookieEnabled) {
  address.searchParams.delete("token");
  history.replaceState(null, "", address);
}

function element(name, ...children) {
  const made = document.createElement(name);
  made.append(...children);
  return made;
}

function setPulse(state, text) {
  pulse.className = state;
  if (pulse.textContent !== text) pulse.textContent = text;
}

function showCurrent() {
  const isNotice = main.querySelector(".notice") !== null;
  setPulse(isNotice ? "" : "live", isNotice ? "Retrying" : "Live");
  document.body.classList.remove("stale");
  document.title = title;
  outage.replaceChildren();
}

/** Keeps what the page showed, greyed out and under a banner, and takes back what it said of the cluster's health. */
function showOutage(heading, ...advice) {
  const since = `What you see is from ${updated.toISOString().slice(0, 19).replace("T", " ")} UTC.`;
  const banner = outage.cloneNode();
  banner.append(element("b", `${heading}. `), element("span", ...advice), element("span", " ", since));
  patch(outage, banner);
  setPulse("stale", "Not updating");
  document.body.classList.add("stale");
  document.title = `Not updating · ${title}`;
  const health = document.getElementById("health");
  if (health) Object.assign(health, { className: "badge quiet", textContent: "unknown" });
}

async function refresh() {
  const response = await fetch(location.href, { signal: AbortSignal.timeout(PATIENCE_MS) });
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  const fresh = page.getElementById("content");
  if (!fresh) return showOutage("Cannot reach the cluster", `The answer was not a page, but status ${response.status}.`);
  // An outage may pass, so the reader keeps their place. A refusal replaces the page, which is no longer theirs to see.
  if (response.status >= 500 && !main.querySelector(".notice")) {
    return showOutage(fresh.querySelector("h1").textContent, ...fresh.querySelector("p").childNodes);
  }
  patch(visitor, page.getElementById("visitor"));
  patch(main, fresh);
  [title, updated] = [page.title, new Date()];
  showCurrent();
}

async function keepFresh() {
  clearTimeout(timer);
  timer = null;
  if (!document.hidden) {
    const giveNotice = () => showOutage("Cannot reach the cluster", "The master does not answer. This page keeps trying.");
    const late = setTimeout(() => outage.hasChildNodes() || giveNotice(), LATE_MS);
    await refresh().catch(giveNotice);
    clearTimeout(late);
  }
  timer = setTimeout(keepFresh, EVERY_MS);
}

// A hidden tab is not refreshed, so it catches up as soon as it is shown, unless a request is under way.
document.addEventListener("visibilitychange", () => timer !== null && keepFresh());
showCurrent();
timer = setTimeout(keepFresh, EVERY_MS);
