// Shows the index, and keeps the table in step with the filters.

import { byId, count, el } from "../dom.js";
import { bindTheme } from "../theme.js";
import { catalogue, toneOf } from "./data.js";
import { bindFilters, matchingServers } from "./filters.js";
import { bindTable, showTable } from "./table.js";

const MAX_PROBLEMS = 20;

/** @returns {void} */
function showVerdict() {
  const { verdict, totals, problems, servers } = catalogue;
  /** @type {(kind: "hosts" | "programs") => HTMLElement} */
  const different = (kind) => {
    const { size } = new Set(servers.flatMap((server) => server[kind]));
    return el("div.figure", el("b", size.toLocaleString("en")), el("span", size === 1 ? kind.slice(0, -1) : kind));
  };
  byId("summary").append(
    el(
      `div.verdict.${toneOf(verdict)}`,
      el("div.headline", el("p.eyebrow", el("span.pill.solid", verdict)), el("h1", count(servers.length, "server")), el("p.lead", totals)),
      el("div.figures", different("hosts"), different("programs")),
      problems.length > 0 && el("ul.gaps", ...problems.slice(0, MAX_PROBLEMS).map((problem) => el("li", el("span.pill.medium", "gap"), " ", problem))),
      problems.length > MAX_PROBLEMS && el("p.note", `${problems.length - MAX_PROBLEMS} more are in summary.md.`),
    ),
  );
}

/** @returns {void} */
function refresh() {
  const servers = matchingServers();
  showTable(servers);
  byId("shown").textContent = `${servers.length.toLocaleString("en")} of ${count(catalogue.servers.length, "server")}`;
}

bindTheme();
bindFilters(refresh);
bindTable(refresh);
document.querySelector("main")?.removeAttribute("hidden");
showVerdict();
refresh();
