// Adds, moves and removes the rows of a decision table, and shows the value of a slider.

document.addEventListener("click", (event) => {
  const action = event.target.closest("[data-row]")?.dataset.row;
  const row = event.target.closest(".row");
  if (action === "remove") row.remove();
  if (action === "up" && row.previousElementSibling.matches(".row")) {
    row.after(row.previousElementSibling);
  }
  if (action === "add") {
    const rows = document.querySelector(".rows");
    rows.append(document.getElementById("blank-row").content.cloneNode(true));
    rows.lastElementChild.querySelector("input").focus();
  }
});

document.addEventListener("input", ({ target }) => {
  if (target.type === "range") target.closest("label").querySelector("output").value = target.value;
});
