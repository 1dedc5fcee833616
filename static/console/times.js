// Shows each <time> as a distance from now, with the local time on hover.

const UNITS = [["day", 86400], ["hour", 3600], ["minute", 60], ["second", 1]];
const distance = new Intl.RelativeTimeFormat("en", { style: "narrow" });

export function showTimes() {
  for (const element of document.querySelectorAll("time")) {
    const moment = new Date(element.dateTime);
    const seconds = (moment - Date.now()) / 1000;
    const [unit, size] = UNITS.find(([, size]) => Math.abs(seconds) >= size) ?? [];
    const text = unit ? distance.format(Math.trunc(seconds / size), unit) : "now";
    if (element.textContent !== text) element.textContent = text;
    element.title ||= moment.toLocaleString();
  }
}
