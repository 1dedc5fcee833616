// Shows each <time> in local time, or as a distance from now with the local time on hover.

const UNITS = [["day", 86400], ["hour", 3600], ["minute", 60], ["second", 1]];
const distance = new Intl.RelativeTimeFormat("en", { style: "narrow" });
const PARTS = { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit" };
const withoutYear = new Intl.DateTimeFormat(undefined, PARTS);
const withYear = new Intl.DateTimeFormat(undefined, { ...PARTS, year: "numeric" });

function clock(moment) {
  return (moment.getFullYear() === new Date().getFullYear() ? withoutYear : withYear).format(moment);
}

export function showTimes() {
  for (const element of document.querySelectorAll("time")) {
    const moment = new Date(element.dateTime);
    const seconds = (moment - Date.now()) / 1000;
    const [unit, size] = UNITS.find(([, size]) => Math.abs(seconds) >= size) ?? [];
    const relative = unit ? distance.format(Math.trunc(seconds / size), unit) : "now";
    const text = "clock" in element.dataset ? clock(moment) : relative;
    if (element.textContent !== text) element.textContent = text;
    element.title ||= moment.toLocaleString();
  }
  for (const column of document.querySelectorAll("[data-at]")) {
    column.firstElementChild.prepend(`${clock(new Date(column.dataset.at))}: `);
    delete column.dataset.at;
  }
}
