// Any page can ask for the behaviour below with a data- attribute.

import { reportConnection } from "./connection.js";
import { keepCurrent } from "./live.js";

const main = document.getElementById("main");
if (main.dataset.live) keepCurrent(main);

document.addEventListener("htmx:sendError", () => reportConnection("page", false));
document.addEventListener("htmx:afterOnLoad", () => reportConnection("page", true));

// data-confirm="Question?" on a form or its button asks before sending.
// data-busy="Working…" on a button disables it and shows those words while the form is sent.
document.addEventListener("submit", (event) => {
  const button = event.submitter;
  const question = button?.dataset.confirm ?? event.target.dataset.confirm;
  if (question && !confirm(question.replace(/\s+/g, " "))) return event.preventDefault();
  if (button?.dataset.busy) {
    const label = button.textContent;
    // This waits until the form is read, because a disabled button's value would be left out of it.
    setTimeout(() => Object.assign(button, { disabled: true, textContent: button.dataset.busy }));
    addEventListener("pageshow", () => Object.assign(button, { disabled: false, textContent: label }), { once: true });
  }
});

// data-autosubmit on a form sends it whenever a field changes.
// data-check-all="name" on a checkbox ticks or clears all checkboxes of that name.
document.addEventListener("change", ({ target }) => {
  if (target.dataset.checkAll) {
    for (const box of document.getElementsByName(target.dataset.checkAll)) box.checked = target.checked;
  } else if (target.form?.hasAttribute("data-autosubmit")) {
    target.form.requestSubmit();
  }
});

// After Back, a browser restores the last choice in a filter, although the page shows the figures of the one before.
addEventListener("pageshow", () => {
  for (const form of document.querySelectorAll("form[data-autosubmit]")) form.reset();
});

// data-key="j ArrowRight" on a link or a field makes those keys follow the link, or go to the field.
document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") closeMenus();
  if (event.ctrlKey || event.metaKey || event.altKey || (event.shiftKey && event.key.length > 1)) return;
  if (event.target.closest("input, textarea, select")) return;
  // The arrows scroll a wide table or screen that has the focus.
  if (event.key.startsWith("Arrow") && event.target.matches("[tabindex]")) return;
  const target = [...document.querySelectorAll("[data-key]")].find(({ dataset }) =>
    dataset.key.split(" ").includes(event.key),
  );
  if (!target) return;
  event.preventDefault();
  target.focus();
  target.click();
});

// data-unfold="selector" on a button opens those folds, or closes them if all are open.
document.addEventListener("click", ({ target }) => {
  closeMenus(target);
  const folds = target.dataset.unfold ? [...document.querySelectorAll(target.dataset.unfold)] : [];
  const open = folds.some((fold) => !fold.open);
  for (const fold of folds) fold.open = open;
});

function closeMenus(except) {
  for (const menu of document.querySelectorAll("details.menu[open]"))
    if (!menu.contains(except ?? null)) menu.open = false;
}

// The server knows only UTC, so the reader's local time is added on hover.
document.addEventListener("mouseover", ({ target }) => {
  if (target.matches("time[datetime]")) target.title = new Date(target.dateTime).toLocaleString();
});
