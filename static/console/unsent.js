// Brings back a form that was sent while its user was signed out, filled in as it was.
// The form waits in this tab's session storage, so that it also survives single sign-on.

const KEY = "unsent-form";
const NOTICE = "You had been signed out, so nothing was saved. Check the form, and send it again.";
const main = document.querySelector("main");
const { user, interrupts } = main.dataset;
const kept = JSON.parse(sessionStorage.getItem(KEY));

function keep(form) {
  try {
    sessionStorage.setItem(KEY, JSON.stringify(form));
  } catch {
    // A very large value does not fit. The browser's Back button still has it.
  }
}

// Posts the fields without the button that was pressed, so that the page only shows them.
function refill({ url, fields }) {
  const form = Object.assign(document.createElement("form"), { method: "post", action: url, hidden: true });
  const token = document.querySelector("[name=csrfmiddlewaretoken]").value;
  for (const [name, value] of [...fields, ["csrfmiddlewaretoken", token], ["refill", "1"]]) {
    form.append(Object.assign(document.createElement("input"), { type: "hidden", name, value }));
  }
  keep({ user, isRefilled: true });
  HTMLFormElement.prototype.submit.call(document.body.appendChild(form));
}

if (interrupts !== undefined) {
  if (kept?.fields) keep({ ...kept, wasInterrupted: true });
  if (kept?.fields && interrupts === "return") location.replace(kept.url);
} else {
  sessionStorage.removeItem(KEY);
  if (kept?.wasInterrupted && kept.user === user) refill(kept);
  if (kept?.isRefilled) {
    main.prepend(Object.assign(document.createElement("p"), { className: "notice held", role: "alert", textContent: NOTICE }));
  }
  document.addEventListener("submit", ({ target: form }) => {
    if (form.getAttribute("method") !== "post" || !form.matches("[data-form], [data-refillable]")) return;
    const secret = new Set([...form.querySelectorAll("[type=password], [name=csrfmiddlewaretoken]")].map((one) => one.name));
    const fields = [...new FormData(form)].filter(([name, value]) => !secret.has(name) && typeof value === "string");
    keep({ user, url: location.pathname + location.search, fields });
  });
}
