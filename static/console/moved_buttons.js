// Ignores a click that was aimed at one button, if a live update has put another in its place.

// How long a person needs to notice that the page has changed.
const REACTION_MS = 1000;
const NOTICE = "The page changed under the pointer, so nothing was sent. Check what this button does, and press it again.";
const BUTTONS = "form[data-form] button:not([type=button], [hx-post])";
const PRESSED = "pressed-button";

// Where buttons were before the latest updates.
let earlier = [];

const actionOf = (button) => [button.form.getAttribute("id"), button.value, button.textContent.trim()].join(" ");
const contains = (box, { clientX: x, clientY: y }) => x >= box.left && x <= box.right && y >= box.top && y <= box.bottom;
const isRecent = (one) => performance.now() - one.at < REACTION_MS;

// After a form is sent, the next page may have the same button of the next card in that place.
const pressed = JSON.parse(sessionStorage.getItem(PRESSED));
sessionStorage.removeItem(PRESSED);
if (pressed) earlier.push({ ...pressed, at: performance.now() });

// Call this before an update. A change in one region can move the buttons of all the others.
export function noteButtons() {
  earlier = earlier.filter((one) => one.isUnderPointer || isRecent(one));
  for (const button of document.querySelectorAll(BUTTONS)) {
    const action = actionOf(button);
    // A pointer that rests on a button stays aimed at it, for however long the person looks away.
    const isUnderPointer = button.matches(":hover") && !earlier.some((one) => one.isUnderPointer);
    earlier.push({ action, box: button.getBoundingClientRect(), at: performance.now(), isUnderPointer });
  }
}

addEventListener("pointermove", (event) => {
  for (const one of earlier) one.isUnderPointer &&= contains(one.box, event);
});
addEventListener("wheel", () => (earlier = []), { passive: true });

document.addEventListener("click", (event) => {
  const button = event.target.closest(BUTTONS);
  // A key press has no `detail`, and goes to the button that has the focus.
  if (!button || !event.detail) return;
  // The second half of a double click may land on the next page, and so on the next card.
  if (event.detail > 1) return event.preventDefault();
  const aimedAt = earlier.filter((one) => (one.isUnderPointer || isRecent(one)) && contains(one.box, event));
  const [action, label] = [actionOf(button), button.textContent.trim()];
  if (aimedAt.every((one) => one.action === action || (one.label && one.label !== label))) {
    return sessionStorage.setItem(PRESSED, JSON.stringify({ action, label, box: button.getBoundingClientRect() }));
  }
  event.preventDefault();
  earlier = [];
  showNotice(button);
});

// The notice floats, so that it moves no button itself.
function showNotice(button) {
  const notice = Object.assign(document.createElement("p"), { className: "notice held floating", role: "alert", textContent: NOTICE });
  notice.style.bottom = `${Math.min(innerHeight - button.getBoundingClientRect().top, innerHeight - 120)}px`;
  document.querySelector("main").append(notice);
  addEventListener("pointerdown", () => notice.remove(), { once: true });
}
