// The findings, each of which opens to its lines of evidence.

import { PHASES, callGroups, eventAt, referenceOf, report, severityClass } from "./data.js";
import { button, byId, count, disclosure, el, definitionList, paged } from "./dom.js";

/**
 * @typedef {import("./data.js").Finding} Finding
 * @typedef {(row: import("./data.js").TraceEvent | import("./data.js").Group) => void} Jump
 */

/** A scan calls each tool several times. The same finding in each call is one row. */
const repeats = (() => {
  /** @type {Map<string, Finding[]>} */
  const sets = new Map();
  for (const [index, finding] of report.findings.entries()) {
    const key = JSON.stringify([finding.rule, severityClass(finding), finding.tool, finding.outcome, report.subjects[index]]);
    const set = sets.get(key) ?? [];
    set.push(finding);
    sets.set(key, set);
  }
  const isAccepted = (/** @type {Finding[]} */ set) => Number(set[0].accepted !== null);
  return [...sets.values()].sort((a, b) => isAccepted(a) - isAccepted(b));
})();

/**
 * @param {(text: string) => boolean} matches
 * @param {Jump} jump
 * @returns {number}
 */
export function showFindings(matches, jump) {
  /** @param {Finding} finding */
  const isMatch = (finding) => {
    const lines = finding.evidence.map((evidence) => `${referenceOf(evidence)} ${evidence.text ?? ""}`);
    return matches([finding.rule, severityClass(finding), finding.tool, finding.summary, finding.subject, ...(finding.tools ?? []), ...(finding.other_subjects ?? []), ...lines].join("\n"));
  };
  const shown = repeats.map((set) => set.filter(isMatch)).filter((set) => set.length > 0);
  const none = report.capture.complete ? "No rule fired." : "No rule fired in what was captured.";
  paged(byId("finding-list"), shown, (set, index) => findingRow(set, jump, index === 0), repeats.length > 0 ? "No finding matches." : none);
  return shown.reduce((sum, set) => sum + set.length, 0);
}

/**
 * @param {Finding[]} set
 * @param {Jump} jump
 * @param {boolean} isFirst
 * @returns {HTMLElement}
 */
function findingRow(set, jump, isFirst) {
  const [finding] = set;
  const severity = severityClass(finding);
  const more = finding.other_subjects?.length ?? 0;
  const summary = el(
    "summary.finding",
    el(`span.pill.${severity}`, severity),
    el("span.what", culprit(finding), " ", finding.summary, more > 0 && el("span.muted", ` and ${more} more like it`)),
    el(
      "span.tags",
      set.length > 1 && el("span.muted", `× ${set.length}`),
      el("code.muted", finding.rule),
    ),
  );
  return disclosure(summary, () => findingBody(set, jump), isFirst && ["critical", "high"].includes(severity));
}

/**
 * @param {Finding} finding
 * @returns {HTMLElement}
 */
function culprit({ tool, tools = [] }) {
  if (tools.length > 2) return el("b", `${tools.length} tools`);
  return tool ? el("code", tools.join(", ") || tool) : el("b", "The server");
}

/**
 * @param {Finding[]} set
 * @param {Jump} jump
 * @returns {import("./dom.js").Child[]}
 */
function findingBody(set, jump) {
  const [finding] = set;
  const lines = finding.evidence.map((evidence) => {
    const [reference, event] = [referenceOf(evidence), eventAt.get(referenceOf(evidence))];
    const label = event ? button("link", reference, () => jump(event)) : el("span", reference);
    return el("div.line", label, el("code", evidence.text ?? ""));
  });
  const calls = set.slice(0, 20).flatMap(({ call_index }) => {
    const group = callGroups.get(call_index);
    return group ? [button("link", `request ${group.call?.id}`, () => jump(group))] : [];
  });
  const times = set.reduce((sum, each) => sum + each.count, 0);
  const others = [...new Set(set.map((each) => each.summary))].slice(1);
  const listOthers = () => {
    const list = el("div");
    paged(list, others, (summary) => el("p", summary), "");
    return [list];
  };
  return [
    lines.length > 0 && el("div.evidence", ...lines),
    definitionList([
      ["Accepted", finding.accepted && `${finding.accepted} (otherwise ${finding.severity})`],
      ["Seen in", el("span.inline", ...(calls.length > 0 ? calls : [PHASES[finding.phase]]), times > 1 && el("span.muted", count(times, "time")))],
      ["Tools", finding.tools && el("code", finding.tools.join(", "))],
      ["Likewise", finding.other_subjects && el("div", ...finding.other_subjects.map((subject) => el("div", el("code", subject))))],
      ["Also", others.length > 0 && disclosure(el("summary", `${count(others.length, "more finding")} like it`), listOthers)],
      ["In flight", finding.candidates && `requests ${finding.candidates.map((id) => JSON.stringify(id)).join(", ")}`],
      ["Meaning", report.rules[finding.rule]?.[1]],
      ["Reproduce", finding.reproduce && el("pre", finding.reproduce)],
    ]),
  ];
}
