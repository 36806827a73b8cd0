// Keeps a page fresh by fetching it again. Every page is complete without this script.
"use strict";

const EVERY_MS = 2000;
const PATIENCE_MS = 15000;
let shown = document.querySelector("main").innerHTML;

// The cookie has taken over from the token, which should not be bookmarked or copied with the address.
const address = new URL(location.href);
if (address.searchParams.has("token") && navigator.cookieEnabled) {
  address.searchParams.delete("token");
  history.replaceState(null, "", address);
}

function say(state, text) {
  Object.assign(document.getElementById("pulse"), { className: state, textContent: text });
}

async function refresh() {
  const response = await fetch(location.href, { signal: AbortSignal.timeout(PATIENCE_MS) });
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  const main = page.querySelector("main");
  if (main.innerHTML !== shown) {
    shown = main.innerHTML;
    document.title = page.title;
    document.querySelector("main").replaceWith(main);
  }
}

// Nothing is taken from under a reader who is selecting text or moving through the links by keyboard.
function isInUse() {
  return !getSelection().isCollapsed || document.querySelector("main :focus-visible, main :active") !== null;
}

async function keepFresh() {
  if (isInUse()) {
    say("paused", "Paused");
  } else if (!document.hidden) {
    await refresh().then(() => say("live", "Live"), () => say("stale", "The master does not answer"));
  }
  setTimeout(keepFresh, EVERY_MS);
}

say("live", "Live");
setTimeout(keepFresh, EVERY_MS);
