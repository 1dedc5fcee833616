// Prevents a form from being sent twice, and shows a notice when a request fails.
const SENT_MS = 4000;
const sent = new WeakSet();

document.addEventListener("submit", (event) => {
  const form = event.target;
  if (form.getAttribute("method") !== "post" || event.submitter?.formMethod === "dialog") return;
  if (sent.has(form)) return event.preventDefault();
  sent.add(form);
  setTimeout(() => sent.delete(form), SENT_MS);
});

document.addEventListener("change", (event) => event.target.closest("[data-submit-on-change]")?.submit());

// A response that is not the form, such as the sign-in page, must not replace what was typed.
document.addEventListener("htmx:beforeSwap", ({ detail }) => {
  if (new URL(detail.xhr.responseURL).pathname !== location.pathname) detail.shouldSwap = false;
});

function showRequestFailed() {
  const notice = Object.assign(document.createElement("p"), { id: "unanswered", className: "notice failed", role: "alert" });
  notice.textContent = "The request to the console failed. What you typed is still here.";
  document.querySelector("main").prepend(notice);
}

document.addEventListener("htmx:afterRequest", ({ detail }) => {
  document.getElementById("unanswered")?.remove();
  const { status, responseURL } = detail.xhr;
  // A request has no status if `sendError` is about to fire.
  if (status && !(status === 200 && new URL(responseURL).pathname === location.pathname)) showRequestFailed();
});
document.addEventListener("htmx:sendError", showRequestFailed);

for (const field of document.querySelectorAll("[data-own-zone]")) {
  field.value ||= Intl.DateTimeFormat().resolvedOptions().timeZone;
}

// A form that comes back from the server must be in view, with the cursor at its first error.
const returned = document.querySelector("form[data-sent]");
for (let around = returned; around; around = around.parentElement) {
  if (around.matches("details")) around.open = true;
  if (around.matches("dialog")) around.showModal();
}
returned?.scrollIntoView({ block: "nearest" });
returned?.querySelector("[aria-invalid=true], .field:has(> .errors:not(:empty)) > :is(input, select, textarea)")?.focus();
