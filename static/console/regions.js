// Reads the page again, and replaces the [data-live] regions that differ.

import { showTimes } from "./times.js";

const SHORTEST_GAP_MS = 250;

// The server's HTML for each region as last shown: scripts change the DOM's own copy.
const shown = new Map();
let pressing = false;
let composing = false;
let hasTyped = false;
let reading = false;
let wanted = false;

// Replacing a link between press and release would swallow the click.
addEventListener("pointerdown", () => (pressing = true));
for (const name of ["pointerup", "pointercancel", "contextmenu"]) {
  addEventListener(name, () => setTimeout(() => (pressing = false)));
}

addEventListener("compositionstart", () => (composing = true));
addEventListener("compositionend", () => (composing = false));
addEventListener("input", () => (hasTyped = true));

export async function refresh() {
  wanted = true;
  if (reading || document.hidden) return;
  reading = true;
  while (wanted) {
    wanted = false;
    const began = performance.now();
    await show({ "X-Reread": "1" }).catch(() => {});
    // A slow page is read less often, so that watching never loads the server much.
    const pause = Math.max(SHORTEST_GAP_MS, 2 * (performance.now() - began));
    await new Promise((resolve) => setTimeout(resolve, pause));
  }
  reading = false;
}

export async function show(headers = {}) {
  const address = location.href;
  const response = await fetch(address, { headers });
  if (response.redirected) {
    // With something typed, the page stays, so that it can be sent after a sign-in in another tab.
    return hasTyped ? document.dispatchEvent(new Event("signedout")) : location.reload();
  }
  const text = await response.text();
  if (!response.ok || address !== location.href) return;
  const page = new DOMParser().parseFromString(text, "text/html");
  for (const fresh of page.querySelectorAll("[data-live]")) {
    const region = document.getElementById(fresh.id);
    if (!region || shown.get(fresh.id) === comparable(fresh.outerHTML)) continue;
    if (pressing || composing || holdsSelection(region)) wanted = true;
    else replace(region, fresh.outerHTML);
  }
  showTimes();
}

// Django masks its CSRF token anew for every response.
function comparable(html) {
  return html.replaceAll(/name="csrfmiddlewaretoken" value="\w+"/g, "");
}

function holdsSelection(region) {
  const selection = getSelection();
  return !selection.isCollapsed && region.contains(selection.anchorNode);
}

function isChanged(field) {
  if (!field.options) return field.value !== field.defaultValue;
  return field.selectedIndex !== Math.max([...field.options].findIndex((option) => option.defaultSelected), 0);
}

function replace(region, html) {
  const scrollers = (root) => [root, ...root.querySelectorAll("pre, [data-scrolls]")];
  const unfolded = [...region.querySelectorAll("details[id]")].map((details) => [details.id, details.open]);
  const offsets = scrollers(region).map((element) => [element.scrollLeft, element.scrollTop]);
  const fields = [...region.querySelectorAll(":is(input, textarea, select)[id]")];
  const typedIn = fields.filter((field) => isChanged(field) || field === document.activeElement);
  const focused = region.contains(document.activeElement) ? controlFinder(document.activeElement, region) : null;
  shown.set(region.id, comparable(html));
  htmx.swap(region, html, { swapStyle: "outerHTML", settleDelay: 0 });
  const fresh = document.getElementById(region.id);
  // Putting the old field back keeps its text, its caret and its undo history.
  for (const field of typedIn) document.getElementById(field.id)?.replaceWith(field);
  for (const [id, open] of unfolded) document.getElementById(id)?.toggleAttribute("open", open);
  scrollers(fresh).forEach((element, index) => element.scrollTo(...(offsets[index] ?? [0, 0])));
  focused?.(fresh)?.focus({ preventScroll: true });
}

// Returns a function that finds the same control in the new region. A button is found by its id
// alone, since the one now in its place may do something else.
function controlFinder(element, region) {
  if (element.id) return () => document.getElementById(element.id);
  const focusable = (root) => [...root.querySelectorAll("a, summary, pre, [data-scrolls]")];
  const index = focusable(region).indexOf(element);
  return (fresh) => focusable(fresh)[index];
}
