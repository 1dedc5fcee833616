// Keyboard shortcuts. None of them changes anything: they find, move and open.
const CHORD_MS = 1500;
const ROWS = "main :is(.row-link, [data-row-link], a.lane, .item > header > a, .needs .what > a)";
let chordUntil = 0;

function move(by) {
  const rows = [...document.querySelectorAll(ROWS)];
  const focused = rows.indexOf(document.activeElement);
  const at = focused < 0 ? rows.findIndex((row) => row.hasAttribute("aria-current")) : focused;
  const row = rows[Math.max(at + by, 0)];
  row?.focus();
  if (row?.matches("[data-in-place]")) row.click();
}

document.addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (target.closest("input, textarea, select, dialog")) {
    if (key === "Escape" && target.id === "find") target.blur();
    return;
  }
  const having = (attribute) => document.querySelector(`[${attribute}="${CSS.escape(key)}"]`);
  const isChord = performance.now() < chordUntil;
  chordUntil = key === "g" ? performance.now() + CHORD_MS : 0;
  if (isChord) having("data-go")?.click();
  else if (key === "j" || key === "k") move(key === "j" ? 1 : -1);
  else if (key === "/") {
    event.preventDefault();
    document.getElementById("find").focus();
  } else having("data-key")?.click();
});
