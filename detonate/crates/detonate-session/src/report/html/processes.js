// The process tree.

import { report } from "./data.js";
import { button, byId, commandLine, duration, el, paged } from "./dom.js";

/** @typedef {{ process: import("./data.js").Process, depth: number, children: ProcessNode[], command: string }} ProcessNode */

/** Every process, each after its parent. */
const nodes = (() => {
  /** @type {ProcessNode[]} */
  const roots = [];
  // Processes come in order of birth, so a reused ID names its latest owner.
  /** @type {Map<string, ProcessNode>} */
  const latest = new Map();
  for (const process of report.processes) {
    const parent = latest.get(`${process.scope} ${process.parent}`);
    const command = process.argv.length > 0 ? commandLine(process.argv) : process.program;
    const node = { process, depth: parent ? parent.depth + 1 : 0, children: [], command };
    (parent?.children ?? roots).push(node);
    latest.set(`${process.scope} ${process.pid}`, node);
  }
  const ordered = [];
  for (let pending = roots.reverse(), next; (next = pending.pop()); ) {
    ordered.push(next);
    for (const child of next.children.reverse()) pending.push(child);
  }
  return ordered;
})();
const toolOf = new Map(report.calls.map((call) => [call.id, call.tool]));

/**
 * @param {(text: string) => boolean} matches
 * @param {(query: string) => void} search
 * @returns {number}
 */
export function showProcesses(matches, search) {
  const shown = nodes.filter(({ process, command }) => matches(`pid:${process.pid}; ${process.program} ${command}`));
  /** @param {ProcessNode} node */
  const row = ({ process, depth, command }) => {
    const tool = toolOf.get(JSON.stringify(process.request_id));
    const life = process.end === null ? "end not seen" : `${process.exit ?? "ended"} after ${duration(process.end - process.start)}`;
    const pid = button("link", String(process.pid), () => search(`pid:${process.pid};`));
    pid.title = "Show its events";
    const name = el(depth > 0 ? "span.command.child" : "span.command", el("code", command));
    name.style.marginLeft = `${Math.min(Math.max(depth - 1, 0), 12) * 22}px`;
    return el("div.branch", pid, name, el("span", tool !== undefined && el("span.pill", `in ${tool}`)), el("span.muted", life));
  };
  paged(byId("process-list"), shown, row, nodes.length > 0 ? "No process matches." : "No process was seen.");
  return shown.length;
}
