// Shows the output fields that a fidelity slider keeps.

document.addEventListener("input", ({ target }) => {
  if (target.type !== "range") return;
  for (const field of document.querySelectorAll(`[data-kept-by="${target.id}"] [data-from]`)) {
    field.hidden = Number(field.dataset.from) > target.valueAsNumber;
  }
});
