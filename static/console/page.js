// Keeps a page live, and wires its few controls.

import "./editors.js";
import "./forms.js";
import "./keys.js";
import "./unsent.js";
import { refresh, show } from "./regions.js";
import { showTimes } from "./times.js";

const RETRY_MS = 2000;
// A page marked data-still shows no tasks, so it is refreshed only when the server asks all pages to refresh.
const { task: watched, still } = document.querySelector("main").dataset;
const badge = document.getElementById("connection");

function connect() {
  const socket = new WebSocket(`${location.origin.replace("http", "ws")}/live/`);
  socket.onopen = () => showConnection(true);
  socket.onmessage = (event) => {
    const { tasks } = JSON.parse(event.data);
    if (!tasks || (watched ? tasks.includes(watched) : still === undefined)) refresh();
  };
  socket.onclose = () => {
    showConnection(false);
    setTimeout(connect, RETRY_MS);
  };
}

// Refreshes on connect and on disconnect, because an update may have been missed.
// While the socket is down, each failed reconnect therefore polls the server.
function showConnection(isLive) {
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
