// Keeps a page live, and wires its few controls.

import "./editors.js";
import "./forms.js";
import "./keys.js";
import { refresh, show } from "./regions.js";
import { showTimes } from "./times.js";

const RETRY_MS = 2000;
// A still page shows no tasks, so it is read again only when the server asks for a catch-up.
const { task: watched, still } = document.querySelector("main").dataset;
const badge = document.getElementById("connection");

function connect() {
  const socket = new WebSocket(`${location.origin.replace("http", "ws")}/live/`);
  socket.onopen = () => mark(true);
  socket.onmessage = (event) => {
    const { tasks } = JSON.parse(event.data);
    if (!tasks || (watched ? tasks.includes(watched) : still === undefined)) refresh();
  };
  socket.onclose = () => {
    mark(false);
    setTimeout(connect, RETRY_MS);
  };
}

// Either way something may have been missed; and while the socket is down, this is the polling.
function mark(isLive) {
  badge.textContent = isLive ? "Live" : "Reconnecting";
  badge.classList.toggle("is-live", isLive);
  refresh();
}

document.addEventListener("click", (event) => {
  const opener = event.target.closest("[data-opens]");
  if (opener) document.getElementById(opener.dataset.opens).showModal();
  const link = event.target.closest("a[data-in-place]");
  if (link && !(event.metaKey || event.ctrlKey || event.shiftKey)) {
    event.preventDefault();
    getSelection().removeAllRanges();
    history.pushState(null, "", link.getAttribute("href"));
    show().then(() => document.getElementById("inspector").scrollIntoView({ block: "nearest" }));
  }
});
document.getElementById("theme").addEventListener("click", () => {
  const root = document.documentElement.dataset;
  const isDark = root.theme ? root.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  root.theme = isDark ? "light" : "dark";
  document.cookie = `resilience_theme=${root.theme}; path=/; max-age=31536000; samesite=lax`;
});

document.getElementById("print")?.addEventListener("click", () => print());
document.getElementById("full-screen")?.addEventListener("click", () => document.documentElement.requestFullscreen());
document.addEventListener("signedout", () => (badge.textContent = "Signed out"));
document.addEventListener("visibilitychange", refresh);
addEventListener("popstate", refresh);

showTimes();
setInterval(showTimes, 1000);
connect();
document.querySelector("#sections [aria-current]")?.scrollIntoView({ block: "nearest", inline: "center" });
