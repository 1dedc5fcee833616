// Keeps the place of a card that has left a live list, so that the next card does not move up.

// After this long a place is given up, once the pointer is away from its list.
const KEPT_MS = 30_000;

// Call this before a region is replaced. It returns a function to call with the new region.
export function notePlaces(region) {
  const isHovered = region.matches(":hover");
  const isWanted = ({ dataset }) =>
    dataset.cardUrl || (dataset.keptAt && (isHovered || performance.now() - dataset.keptAt < KEPT_MS));
  const cards = [...region.children]
    .filter((card) => isWanted(card) || card.matches("[data-kept-at]:has(form)"))
    .map((card) => [card, card.getBoundingClientRect().height]);
  return (fresh) => {
    let previous = null;
    for (const [card, height] of cards) {
      let current = document.getElementById(card.id);
      if (!current) {
        current = card.dataset.keptAt ? card : placeFor(card, height);
        if (previous) previous.after(current);
        else fresh.prepend(current);
      }
      previous = current;
    }
  };
}

// The place shows nothing of the old card, whose task may have been erased.
function placeFor(card, height) {
  const place = Object.assign(document.createElement("div"), { id: card.id, className: "card settled", role: "status" });
  const note = Object.assign(document.createElement("p"), { textContent: "This request is no longer in this list." });
  place.dataset.keptAt = performance.now();
  place.style.minHeight = `${height}px`;
  place.append(note);
  whoSettled(card.dataset.cardUrl).then((outcome) => outcome && note.replaceWith(outcome), () => {});
  return place;
}

async function whoSettled(url) {
  const response = await fetch(url, { headers: { "X-Regions": "1" } });
  return new DOMParser().parseFromString(await response.text(), "text/html").querySelector("[data-settled-by]");
}
