// Keeps a page current. The server answers 204 while the page's stamp holds, and the whole page once it does not.
// That is merged into the one on show, so focus, selection, open folds and half-filled forms all stay.

import { reportConnection } from "./connection.js";

const INTERVAL_MS = 1000;
const PATIENCE_MS = 20_000;
const KEPT_ATTRIBUTES = new Set(["open"]);
const LEAVING_MS = 120_000;

export function keepCurrent(main) {
  // While a form is on its way, the page is not asked for: the form may delete it, and the reload that answers a
  // missing page would cut off the way to the next one.
  let quietUntil = 0;
  let request = new AbortController();
  addEventListener("submit", (event) => {
    if (event.defaultPrevented || event.target.method !== "post") return;
    quietUntil = performance.now() + LEAVING_MS;
    request.abort();
  });
  addEventListener("pageshow", () => (quietUntil = 0));

  async function poll() {
    const started = performance.now();
    if (!document.hidden && started >= quietUntil) {
      request = new AbortController();
      try {
        await refresh(main, request.signal);
        reportConnection("page", true);
      } catch {
        if (!request.signal.aborted) reportConnection("page", false);
      }
    }
    // A slow page asks less often, so that watching it never takes the server's time from the trials.
    setTimeout(poll, Math.max(INTERVAL_MS, Math.min(10_000, 4 * (performance.now() - started))));
  }
  setTimeout(poll, INTERVAL_MS);
}

async function refresh(main, leaving) {
  const headers = { "X-Live-Stamp": main.dataset.live };
  const signal = AbortSignal.any([leaving, AbortSignal.timeout(PATIENCE_MS)]);
  const response = await fetch(location.href, { headers, cache: "no-store", signal });
  if (response.status === 204) return;
  if (response.redirected || response.status === 404) return location.reload();
  if (!response.ok) throw new Error(response.statusText);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  document.title = page.title;
  merge(main, page.getElementById("main"));
  main.dispatchEvent(new Event("live:updated", { bubbles: true }));
}

function merge(shown, fresh) {
  if (shown.nodeType !== Node.ELEMENT_NODE) {
    if (shown.nodeValue !== fresh.nodeValue) shown.nodeValue = fresh.nodeValue;
  } else if (!shown.hasAttribute("data-keep") && !shown.isEqualNode(fresh)) {
    mergeAttributes(shown, fresh);
    mergeChildren(shown, fresh);
  }
}

function mergeAttributes(shown, fresh) {
  for (const name of new Set([...shown.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (KEPT_ATTRIBUTES.has(name) || value === shown.getAttribute(name)) continue;
    if (value === null) shown.removeAttribute(name);
    else shown.setAttribute(name, value);
  }
}

// Elements with an id are matched by it, and are never moved if that can be helped: a move resets their scroll.
function mergeChildren(shown, fresh) {
  const wanted = new Set([...fresh.children].map((child) => child.id));
  for (const child of [...shown.children]) if (child.id && !wanted.has(child.id)) child.remove();
  const byId = new Map([...shown.children].filter((child) => child.id).map((child) => [child.id, child]));
  let next = shown.firstChild;
  for (const child of [...fresh.childNodes]) {
    const known = byId.get(child.id);
    while (known && next && !next.id) next = removeAndStep(next);
    const match = known ?? (next && !next.id && !child.id && next.nodeName === child.nodeName ? next : null);
    if (match && match === next) next = next.nextSibling;
    else shown.insertBefore(match ?? child, next);
    if (match) merge(match, child);
  }
  while (next) next = removeAndStep(next);
}

function removeAndStep(node) {
  const after = node.nextSibling;
  node.remove();
  return after;
}
