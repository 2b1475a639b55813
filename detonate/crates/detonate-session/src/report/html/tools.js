// What each tool declared, beside what it did.

import { report } from "./data.js";
import { byId, count, disclosure, el, definitionList, jsonBlock, paged } from "./dom.js";

/** @typedef {import("./data.js").Tool} Tool */

const coverageOf = new Map(report.coverage.map((coverage) => [coverage.tool, coverage]));
const definitionOf = new Map(report.definitions);
/** Each kind of thing that a tool did: its key, its verb and its colour. */
const ACTIVITIES = /** @type {const} */ ([
  ["network", "Contacts", "network"],
  ["programs", "Runs", "process"],
  ["system", "Calls", "system"],
  ["writes", "Changes", "file"],
  ["reads", "Reads", "file"],
]);

/**
 * @param {(text: string) => boolean} matches
 * @returns {number}
 */
export function showTools(matches) {
  const shown = report.tools.filter((tool) =>
    matches([tool.name, tool.description, ...ACTIVITIES.flatMap(([key]) => tool[key].first)].join("\n")),
  );
  shown.sort((a, b) => Number(b.severity !== null) - Number(a.severity !== null));
  const list = byId("tool-list");
  paged(list, shown, toolRow, report.tools.length > 0 ? "No tool matches." : "The server listed no tools.");
  const headings = ["Tool", "Declared", "Observed", "Coverage"].map((heading) => el("span", heading));
  if (shown.length > 0) list.prepend(el("div.tool.columns", ...headings));
  return shown.length;
}

/**
 * @param {Tool} tool
 * @returns {HTMLElement}
 */
function toolRow(tool) {
  const status = coverageOf.get(tool.name)?.status ?? "not-called";
  const observed = ACTIVITIES.filter(([key]) => tool[key].count > 0).map(([key, verb, kind]) => {
    const { count: number, first } = tool[key];
    const named = first.slice(0, first.slice(0, 2).join().length < 56 ? 2 : 1);
    const rest = number > named.length && el("span.muted", ` and ${number - named.length} more`);
    return el(`div.touched.${kind}`, el("span.verb", verb), el("span", el("code", named.join(", ")), rest));
  });
  const nothing = tool.calls === 0 ? "Never called" : tool.overlapped > 0 ? "Nothing that was its alone" : "No file, program or host";
  const summary = el(
    "summary.tool",
    el("span.inline", el("code.name", tool.name), tool.severity && el(`span.pill.${tool.severity}`, tool.severity)),
    el("span.inline", ...hints(tool)),
    el("span.observed", ...(observed.length > 0 ? observed : [el("span.muted", nothing)])),
    el("span", el(`span.pill.${status}`, status.replace("-", " "))),
  );
  return disclosure(summary, () => toolBody(tool));
}

/**
 * The annotations, of which one is struck out if a finding shows it to be false.
 * @param {Tool} tool
 * @returns {HTMLElement[]}
 */
function hints(tool) {
  const { read_only, destructive, open_world } = tool.declared;
  /** @type {(words: string, rule?: string) => HTMLElement} */
  const hint = (words, rule) =>
    report.findings.some((finding) => finding.rule === rule && finding.tool === tool.name)
      ? el("span.pill.high", el("s", words), " broken")
      : el("span.pill", words);
  const all = [
    read_only !== null && (read_only ? hint("read-only", "read-only-violation") : hint("writes")),
    destructive === true && hint("destructive"),
    open_world !== null && (open_world ? hint("open world") : hint("closed world", "undeclared-network")),
  ].filter((each) => each !== false);
  return all.length > 0 ? all : [el("span.muted", "No annotations")];
}

/**
 * @param {Tool} tool
 * @returns {import("./dom.js").Child[]}
 */
function toolBody(tool) {
  const definition = definitionOf.get(tool.name);
  /** @type {[string, import("./dom.js").Child][]} */
  const sets = ACTIVITIES.map(([key, verb]) => {
    const { count: number, first } = tool[key];
    const rest = number > first.length && el("div.muted", `and ${number - first.length} more, in the timeline`);
    return [verb, number > 0 && el("div", ...first.map((item) => el("div", el("code", item))), rest)];
  });
  return [
    definitionList([
      ["Description", tool.description && el("pre.prose", tool.description)],
      ["Called", count(tool.calls, "time") + (tool.overlapped > 0 ? `, ${tool.overlapped} of them beside other calls` : "")],
      ["Not exercised", coverageOf.get(tool.name)?.reason],
      ...sets,
      ["Definition", definition && disclosure(el("summary", "As the server sent it"), () => [jsonBlock(definition)])],
    ]),
  ];
}
