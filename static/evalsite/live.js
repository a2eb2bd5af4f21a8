// Keeps a page current. The server answers 204 while the page's stamp is unchanged, and otherwise sends the whole page.
// Idiomorph then changes only what differs, so the focus, selected text, open folds and half-filled forms all stay.

import { Idiomorph } from "../vendor/idiomorph/idiomorph.esm.js";
import { reportConnection } from "./connection.js";

const INTERVAL_MS = 1000;
const TIMEOUT_MS = 20_000;
const LEAVING_MS = 120_000;

const editedFields = new WeakSet();

export function keepCurrent(main) {
  main.addEventListener("input", ({ target }) => editedFields.add(target));

  // Polling stops while a form is being sent. The form may delete what this page shows, and the reload that follows a
  // 404 would then interrupt the form's redirect.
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
  const signal = AbortSignal.any([leaving, AbortSignal.timeout(TIMEOUT_MS)]);
  const response = await fetch(location.href, { headers, cache: "no-store", signal });
  if (response.status === 204) return;
  if (response.redirected || response.status === 404) return location.reload();
  if (!response.ok) throw new Error(response.statusText);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  document.title = page.title;
  Idiomorph.morph(main, page.getElementById("main"), { callbacks: { beforeNodeMorphed, beforeAttributeUpdated } });
  main.dispatchEvent(new Event("live:updated", { bubbles: true }));
}

// Returning false leaves the element that is shown as it is. A script of its own fills one that has `data-keep`.
function beforeNodeMorphed(shown, fresh) {
  if (shown.hasAttribute?.("data-keep") && JSON.stringify(shown.dataset) === JSON.stringify(fresh.dataset))
    return false;
  if (editedFields.has(shown) && shown.name === fresh.name) return false;
  return !shown.isEqualNode(fresh);
}

// Folds and menus stay as the reader left them.
function beforeAttributeUpdated(name) {
  return name !== "open";
}
