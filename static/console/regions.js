// Reads the page again, and replaces the [data-live] regions that differ.

import { noteButtons } from "./moved_buttons.js";
import { notePlaces } from "./settled_cards.js";
import { showTimes } from "./times.js";

const SHORTEST_GAP_MS = 250;
const FIELDS = ":is(input, textarea, select)";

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
  const response = await fetch(address, { headers: { "X-Regions": "1", ...headers } });
  if (response.redirected) {
    // With something typed, the page stays, so that it can be sent after a sign-in in another tab.
    return hasTyped ? document.dispatchEvent(new Event("signedout")) : location.reload();
  }
  // What the page shows has been removed or erased.
  if (response.status === 404 && !hasTyped && !document.querySelector("[data-sent], [data-unplaced]")) return location.replace(address);
  const text = await response.text();
  if (!response.ok || address !== location.href) return;
  const page = new DOMParser().parseFromString(text, "text/html");
  noteButtons();
  for (const fresh of page.querySelectorAll("[data-live]")) {
    const region = document.getElementById(fresh.id);
    if (!region || shown.get(fresh.id) === comparable(fresh.outerHTML)) continue;
    if (pressing || composing || holdsSelection(region)) wanted = true;
    else replace(region, fresh.outerHTML);
  }
  showTimes();
}

// Every response has a new CSRF token, and new keys for its forms.
function comparable(html) {
  return html.replaceAll(/name="(csrfmiddlewaretoken|form_key)" value="[\w-]+"/g, "");
}

function holdsSelection(region) {
  const selection = getSelection();
  return !selection.isCollapsed && region.contains(selection.anchorNode);
}

function isChanged(field) {
  if (field.matches("[type=checkbox], [type=radio]")) return field.checked !== field.defaultChecked;
  if (!field.options) return field.value !== field.defaultValue;
  return field.selectedIndex !== Math.max([...field.options].findIndex((option) => option.defaultSelected), 0);
}

function isInUse(form) {
  return form.matches("[data-sent]") || [...form.querySelectorAll(FIELDS)].some(isChanged);
}

// Keeps what was typed into a form whose subject someone else has dealt with.
function keepClosed(form, cardId, region) {
  const notice = Object.assign(document.createElement("div"), { className: "notice held stack tight", role: "alert" });
  notice.textContent = "Someone else has dealt with this, so the form is closed. What you typed is below.";
  for (const button of form.querySelectorAll("button")) button.remove();
  form.onsubmit = (event) => event.preventDefault();
  form.removeAttribute("id");
  notice.append(form);
  const place = document.getElementById(cardId);
  if (place?.dataset.keptAt) place.append(notice);
  else region.before(notice);
}

function replace(region, html) {
  const scrollers = (root) => [root, ...root.querySelectorAll("pre, [data-scrolls]")];
  const unfolded = [...region.querySelectorAll("details[id]")].map((details) => [details.id, details.open]);
  const offsets = scrollers(region).map((element) => [element.scrollLeft, element.scrollTop]);
  const forms = [...region.querySelectorAll("form[data-form][id]")].filter(isInUse);
  const cardIds = new Map(forms.map((form) => [form, form.closest("[data-card-url]")?.id]));
  const pinned = [...region.querySelectorAll("form[id] [data-pinned]")].map((field) => [field.form.getAttribute("id"), field]);
  const keepPlaces = notePlaces(region);
  const typedIn = [...region.querySelectorAll(`${FIELDS}[id]:not([data-form] *)`)].filter(isChanged);
  const focused = region.contains(document.activeElement) ? controlFinder(document.activeElement, region) : null;
  shown.set(region.id, comparable(html));
  htmx.swap(region, html, { swapStyle: "outerHTML", settleDelay: 0 });
  const fresh = document.getElementById(region.id);
  keepPlaces(fresh);
  // A pinned version stays the one that was first shown, so that no change is confirmed unread.
  for (const [id, { value }] of pinned) document.getElementById(id)?.querySelector("[data-pinned]")?.setAttribute("value", value);
  // Putting the old field back keeps its text, its caret and its undo history.
  for (const field of typedIn) document.getElementById(field.id)?.replaceWith(field);
  // A form that is in use stays whole, with its buttons and the version that it is based on.
  for (const form of forms) {
    const successor = document.getElementById(form.getAttribute("id"));
    if (successor) successor.replaceWith(form);
    else keepClosed(form, cardIds.get(form), fresh);
  }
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
