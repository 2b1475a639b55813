// Shows the page, and keeps each section in step with the search.

import { byId, count } from "./dom.js";
import { showFindings } from "./findings.js";
import { showProcesses } from "./processes.js";
import { showProfile } from "./profile.js";
import { showSummary } from "./summary.js";
import { bindTheme } from "./theme.js";
import { isListed, select, showTimeline, bindTimeline } from "./timeline.js";
import { showTools } from "./tools.js";

const box = /** @type {HTMLInputElement} */ (byId("search"));
const showEveryKind = bindTimeline(refresh);

/** @returns {void} */
function refresh() {
  const terms = box.value.toLowerCase().split(/\s+/).filter(Boolean);
  /** @param {string} lowerCase */
  const holdsAll = (lowerCase) => terms.every((term) => lowerCase.includes(term));
  /** @param {string} text */
  const matches = (text) => holdsAll(text.toLowerCase());
  const found = {
    findings: showFindings(matches, jump),
    timeline: showTimeline(terms.length > 0 ? holdsAll : undefined),
    tools: showTools(matches),
    processes: showProcesses(matches, searchTimeline),
  };
  for (const [section, number] of Object.entries(found)) {
    byId(`${section}-count`).textContent = number.toLocaleString("en");
  }
  const counts = [count(found.findings, "finding"), count(found.timeline, "timeline row"), count(found.tools, "tool"), count(found.processes, "process")];
  byId("matches").textContent = terms.length > 0 ? `Matches: ${counts.join(", ")}. Esc clears the search.` : "";
}

/**
 * @param {string} query
 * @returns {void}
 */
function searchTimeline(query) {
  box.value = query;
  refresh();
  focusTimeline();
}

/** @type {import("./findings.js").Jump} */
function jump(row) {
  if (!isListed(row)) {
    showEveryKind();
    searchTimeline("");
  }
  select(row);
  focusTimeline();
}

/** @returns {void} */
function focusTimeline() {
  byId("timeline").scrollIntoView();
  byId("rows").focus({ preventScroll: true });
}

let typing = 0;
box.addEventListener("input", () => {
  clearTimeout(typing);
  typing = setTimeout(refresh, 120);
});
addEventListener("keydown", (press) => {
  if (press.key === "/" && press.target !== box) {
    press.preventDefault();
    box.focus();
    box.select();
  } else if (press.key === "Enter" && press.target === box) {
    clearTimeout(typing);
    searchTimeline(box.value);
  } else if (press.key === "Escape" && box.value !== "") {
    box.value = "";
    refresh();
  }
});

bindTheme();
document.querySelector("main")?.removeAttribute("hidden");
showSummary();
showProfile(jump);
refresh();
