// The embedded report, in the shapes that data.rs writes, and its events grouped for the timeline.
// A group is a call with its events, or a stretch of events between calls.

import { byId } from "./dom.js";

/**
 * @typedef {{ file: string, line: number, text?: string }} Evidence
 * @typedef {{ noise: Record<string, number>, unlisted?: Record<string, number> }} Folded
 * @typedef {{ count: number, first: string[] }} Touched
 * @typedef {{ rule: string, severity: string, call_index: ?number, tool: ?string, phase: string,
 *   summary: string, subject: ?string, outcome: ?string, count: number, candidates?: unknown[],
 *   evidence: Evidence[], accepted: ?string, reproduce: ?string, tools?: string[], request_ids?: unknown[],
 *   other_subjects?: string[] }} Finding
 * @typedef {{ text: string, severity: ?string, evidence: ?Evidence }} Line
 * @typedef {{ host: string, relation: string, receives: string[], suspect: string[], credentials: string[],
 *   own_by_credential: boolean,
 *   telemetry: boolean, ports: number[], requests: number, severity: ?string, tools: string[],
 *   evidence: Evidence[] }} Host
 * @typedef {{ name: string, description: ?string, calls: number, overlapped: number, severity: ?string,
 *   declared: { read_only: ?boolean, destructive: ?boolean, open_world: ?boolean },
 *   reads: Touched, writes: Touched, programs: Touched, network: Touched, system: Touched }} Tool
 * @typedef {{ index: number, id: string, method: string, tool: string, arguments: string,
 *   response: ?string, status: string, attribution: string, start: number, end: ?number,
 *   evidence: Evidence, folded: Folded }} Call
 * @typedef {{ pid: number, parent: ?number, scope: number, program: string, argv: string[],
 *   start: number, end: ?number, exit: ?string, request_id: unknown }} Process
 * @typedef {{ protocol: string, summary: string, recipients?: string[], arguments?: string[],
 *   body?: string, simulated: boolean }} Wire
 * @typedef {{ asked?: string, source?: string, argv?: string[], detail?: string, wire?: Wire,
 *   candidates?: unknown[] }} Extra
 * @typedef {[?number, number, string, number, string, string, string, string, ?string, number,
 *   string, number, Extra]} EventRow
 *
 * @typedef {object} Report
 * @property {string} verdict
 * @property {{ id: string, command: string, version: string, started: string, ended: ?string,
 *   state: string, error: ?string }} run
 * @property {{ name: string, source: string, command: string[], env: Record<string, string>,
 *   packages: { name: string, version: string }[] }} server
 * @property {{ kind: string, kernel: string, isolation: string, network: string,
 *   transport?: string, endpoint?: string, allowed_hosts: string[], mounts: string[] }} sandbox
 * @property {{ complete: boolean, events: number, lost: number, not_observed: string[],
 *   gaps: { kind: string, detail: string }[] }} capture
 * @property {string} exercised
 * @property {{ question: string, lines: Line[] }[]} answers
 * @property {Host[]} hosts
 * @property {string[]} credentials
 * @property {Finding[]} findings
 * @property {string[]} subjects
 * @property {Record<string, [string, string] | undefined>} rules
 * @property {Tool[]} tools
 * @property {{ tool: string, status: string, reason: ?string }[]} coverage
 * @property {[string, string][]} definitions
 * @property {Call[]} calls
 * @property {EventRow[]} events
 * @property {Process[]} processes
 * @property {Folded} folded
 * @property {Record<string, number>} omitted
 *
 * @typedef {{ time: number, phase: string, pid: number, syscall: string, action: string, kind: string,
 *   subject: string, outcome: string, errno: ?string, count: number, reference: string, extra: Extra,
 *   finding?: Finding, group: Group, searchText?: string }} TraceEvent
 * @typedef {{ title: string, call?: Call, start: number, events: TraceEvent[], finding?: Finding,
 *   isOpen: boolean, searchText?: string }} Group
 */

/** @type {Report} */
export const report = JSON.parse(byId("data").textContent ?? "");

export const SEVERITIES = ["critical", "high", "medium", "low", "info"];
export const KINDS = ["file", "process", "network", "system"];
/** @type {Record<string, string>} */
export const PHASES = { install: "Install", setup: "Start-up", execution: "Overlapping calls", idle: "Idle", teardown: "Shutdown" };

const KIND_OF = new Map([
  ...["exec", "spawn", "signal"].map((action) => /** @type {const} */ ([action, "process"])),
  ...["socket", "connect", "send", "listen", "lookup", "request"].map((action) => /** @type {const} */ ([action, "network"])),
  ["system", "system"],
]);

/** Each call's group, by the call's index. @type {Map<?number, Group>} */
export const callGroups = new Map();
/** Each event, by its `FILE:LINE`. @type {Map<string, TraceEvent>} */
export const eventAt = new Map();
/** The calls and the stretches between them, in order of time. */
export const groups = groupEvents();
/** The time that the timeline counts from. */
export const origin = groups[0]?.start ?? 0;

/**
 * @param {Evidence} evidence
 * @returns {string}
 */
export function referenceOf(evidence) {
  return `${evidence.file}:${evidence.line}`;
}

/**
 * The class that colours a finding.
 * @param {Finding} finding
 * @returns {string}
 */
export function severityClass(finding) {
  return finding.accepted === null ? finding.severity : "accepted";
}

/** @returns {Group[]} */
function groupEvents() {
  for (const call of report.calls) {
    callGroups.set(call.index, { title: call.tool, call, start: call.start, events: [], isOpen: false });
  }
  const all = [...callGroups.values()].sort((a, b) => a.start - b.start);
  const starts = all.map((group) => group.start);
  /** @type {Map<string, Group>} */
  const stretches = new Map();
  let callsBefore = 0;
  for (const row of report.events) {
    const [call, time, phase, pid, syscall, action, subject, outcome, errno, count, file, line, extra] = row;
    let group = callGroups.get(call);
    if (!group) {
      while (starts[callsBefore] <= time) callsBefore++;
      const key = `${callsBefore} ${phase}`;
      group = stretches.get(key) ?? { title: PHASES[phase], start: time, events: [], isOpen: false };
      stretches.set(key, group);
    }
    const [kind, reference] = [KIND_OF.get(action) ?? "file", `${file}:${line}`];
    const event = { time, phase, pid, syscall, action, kind, subject, outcome, errno, count, reference, extra, group };
    group.events.push(event);
    group.start = Math.min(group.start, time);
    eventAt.set(reference, event);
  }
  // The most severe finding comes first, and keeps the mark.
  for (const finding of report.findings) {
    const events = finding.evidence.flatMap((evidence) => eventAt.get(referenceOf(evidence)) ?? []);
    for (const row of [...events, ...events.map((event) => event.group), callGroups.get(finding.call_index)]) {
      if (row) row.finding ??= finding;
    }
  }
  const sorted = all.concat([...stretches.values()]).sort((a, b) => a.start - b.start);
  const hasFindings = sorted.some((group) => group.finding);
  for (const group of sorted) {
    group.isOpen = group.events.length <= 40 && Boolean(hasFindings ? group.finding : group.call);
  }
  return sorted;
}
