// The pane beside the timeline: all that is known of the selected call or event.

import { origin, report, severityClass } from "./data.js";
import { byId, commandLine, count, duration, el, definitionList, jsonBlock } from "./dom.js";

/**
 * @typedef {import("./data.js").TraceEvent} TraceEvent
 * @typedef {import("./data.js").Group} Group
 * @typedef {import("./dom.js").Child} Child
 */

/** @type {Record<string, string>} */
const ATTRIBUTIONS = {
  cgroup: "it had a sandbox of its own",
  exclusive: "alone in flight, though a timer can share that time",
  overlap: "other calls were in flight too",
  timestamp: "bounded by times alone",
};
/** @type {Record<string, string>} */
const OUTCOMES = { allowed: "Took effect", denied: "Refused by the sandbox", failed: "Failed" };

/**
 * @param {TraceEvent | Group | undefined} row
 * @returns {void}
 */
export function showDetail(row) {
  const finding = row?.finding;
  const note = finding && el(`p.callout.${severityClass(finding)}`, el("b", finding.rule), " ", finding.summary);
  const [heading, ...body] = !row ? [el("p.muted", "Nothing is selected.")] : "events" in row ? ofGroup(row) : ofEvent(row);
  byId("detail").replaceChildren(el("div", heading, note, ...body));
}

/**
 * @param {Group} group
 * @returns {Child[]}
 */
function ofGroup({ title, call, events }) {
  const { noise, unlisted } = call?.folded ?? report.folded;
  const folded = Object.entries({ ...noise, ...unlisted }).map(([kind, number]) => `${kind} (${number.toLocaleString("en")})`);
  if (!call) {
    const listed = count(events.length, "event");
    return [el("h3", title), definitionList([["Listed", `${listed}, charged to the server`], ["Folded", folded.length > 0 && `Outside all calls: ${folded.join(", ")}`]])];
  }
  return [
    el("h3", el("code", title)),
    definitionList([
      ["Request", `${call.method} ${call.id}`],
      ["Status", call.end === null ? call.status : `${call.status} in ${duration(call.end - call.start)}`],
      ["Attribution", `${call.attribution}: ${ATTRIBUTIONS[call.attribution]}`],
      ["Folded", folded.join(", ")],
      ["Evidence", el("code", `${call.evidence.file}:${call.evidence.line}`)],
    ]),
    el("h4", "Arguments"),
    jsonBlock(call.arguments),
    call.response && el("h4", "Response"),
    call.response && jsonBlock(call.response),
  ];
}

/**
 * @param {TraceEvent} event
 * @returns {Child[]}
 */
function ofEvent(event) {
  const { asked, source, argv, detail, wire, candidates } = event.extra;
  /** @param {string | undefined} text */
  const code = (text) => text && el("code", text);
  const line = event.finding?.evidence.find(({ file, line }) => `${file}:${line}` === event.reference)?.text;
  return [
    el("h3", el("code", event.syscall || event.action)),
    definitionList([
      ["Subject", code(event.subject)],
      ["Asked as", code(asked)],
      ["From", code(source)],
      ["Command", code(argv && commandLine(argv))],
      ["Flags", code(detail)],
      ["Sent", code(wire?.summary)],
      ["Recipients", wire?.recipients?.join(", ")],
      ["Arguments", wire?.arguments && `sent out: ${wire.arguments.join(", ")}`],
      ["Answer", wire && (wire.simulated ? "Made up by the gateway" : "From the real host")],
      ["Outcome", OUTCOMES[event.outcome] + (event.errno ? ` (${event.errno})` : "")],
      ["Repeats", event.count > 1 && count(event.count, "time")],
      ["When", `${duration(event.time - origin)}, ${event.phase}`],
      ["In flight", candidates && `requests ${candidates.map((id) => JSON.stringify(id)).join(", ")}`],
      ["Process", event.pid > 0 && String(event.pid)],
      ["Evidence", code(event.reference)],
    ]),
    line && el("pre", line),
    wire?.body && el("h4", "Body"),
    wire?.body && el("pre", wire.body),
  ];
}
