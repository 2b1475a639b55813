// The list of calls and their events. Only the rows in view exist as elements.

import { drawChart, moveCursor, timeOf } from "./chart.js";
import { KINDS, groups, origin, report, severityClass } from "./data.js";
import { showDetail } from "./detail.js";
import { button, byId, commandLine, count, el } from "./dom.js";

/**
 * @typedef {import("./data.js").TraceEvent} TraceEvent
 * @typedef {import("./data.js").Group} Group
 */

/** The height of `.row` in timeline.css. */
const ROW_HEIGHT = 28;
const [viewport, windowed] = [byId("rows"), byId("window")];
const kindsShown = new Set(KINDS);
/** The groups that are listed, each with its events that are. @type {Map<Group, TraceEvent[]>} */
let listed = new Map();
/** @type {(TraceEvent | Group)[]} */
let rows = [];
/** A search opens every group, and leaves their own state as it was. @type {Set<Group> | undefined} */
let closedInSearch;
let selected = 0;

/** @type {(group: Group) => boolean} */
const isOpen = (group) => (closedInSearch ? !closedInSearch.has(group) : group.isOpen);

/**
 * Lists what matches, or everything. Gives the number of calls and events.
 * @param {((lowerCase: string) => boolean) | undefined} matches
 * @returns {number}
 */
export function showTimeline(matches) {
  listed = new Map();
  closedInSearch = matches && new Set();
  for (const group of groups) {
    const isWhole = !matches || matches((group.searchText ??= `${group.title}\n${group.call?.arguments ?? ""}`.toLowerCase()));
    const events = group.events.filter((event) => kindsShown.has(event.kind) && (isWhole || matches((event.searchText ??= searchTextOf(event)))));
    if (events.length > 0 || (isWhole && group.call)) listed.set(group, events);
  }
  const [calls, events] = [[...listed.keys()].filter((group) => group.call), [...listed.values()].flat()];
  drawChart(calls, events, select);
  const cited = events.filter((event) => event.finding);
  select(cited.find((event) => event.finding === report.findings[0]) ?? cited[0] ?? calls[0] ?? listed.keys().next().value);
  return calls.length + events.length;
}

/** @type {(event: TraceEvent) => string} */
function searchTextOf({ pid, syscall, action, subject, outcome, errno, reference, extra }) {
  const { asked, source, argv, wire } = extra;
  const words = [`pid:${pid};`, syscall, action, subject, outcome === "denied" ? "denied refused" : outcome, errno, reference];
  return words.concat(asked ?? [], source ?? [], argv?.join(" ") ?? [], wire ? JSON.stringify(Object.values(wire)) : []).join("\n").toLowerCase();
}

/** @type {(row: TraceEvent | Group) => boolean} */
export const isListed = (row) => ("events" in row ? listed.has(row) : (listed.get(row.group)?.includes(row) ?? false));

/** @type {(group: Group, open: boolean) => void} */
function setOpen(group, open) {
  if (closedInSearch) closedInSearch[open ? "delete" : "add"](group);
  else group.isOpen = open;
}

/**
 * Lays the rows out again and selects one, opening its group.
 * @param {TraceEvent | Group | undefined} row
 * @returns {void}
 */
export function select(row) {
  if (row && "group" in row) setOpen(row.group, true);
  rows = [...listed].flatMap(([group, events]) => (isOpen(group) ? [group, ...events] : [group]));
  windowed.style.height = `${rows.length * ROW_HEIGHT}px`;
  moveTo(row ? rows.indexOf(row) : 0, 4);
}

/** @type {(index: number, margin?: number) => void} */
function moveTo(index, margin = 0) {
  selected = Math.max(0, Math.min(index, rows.length - 1));
  const [highest, lowest] = [(selected - margin) * ROW_HEIGHT, (selected + 1 + margin) * ROW_HEIGHT - viewport.clientHeight];
  viewport.scrollTop = Math.min(highest, Math.max(lowest, viewport.scrollTop));
  showDetail(rows[selected]);
  moveCursor(rows[selected]);
  paint();
}

/** @returns {void} */
function paint() {
  const first = Math.max(0, Math.floor(viewport.scrollTop / ROW_HEIGHT) - 5);
  const visible = rows.slice(first, first + Math.ceil(viewport.clientHeight / ROW_HEIGHT) + 10).map((row, offset) => {
    const [index, element] = [first + offset, "events" in row ? groupRow(row) : eventRow(row)];
    if (row.finding) element.classList.add("cited", severityClass(row.finding));
    Object.assign(element, { id: `row-${index}`, role: "treeitem", ariaSelected: String(index === selected) });
    element.style.top = `${index * ROW_HEIGHT}px`;
    return element;
  });
  windowed.replaceChildren(...(rows.length > 0 ? visible : [el("p.empty", "No call or event to show.")]));
  viewport.setAttribute("aria-activedescendant", document.getElementById(`row-${selected}`)?.id ?? "");
}

/** @type {(row: TraceEvent | Group) => HTMLElement} */
const timeCell = (row) => el("span.time", `${((timeOf(row) - origin) / 1e6).toFixed(3)} s`);

/** @type {(group: Group) => HTMLElement} */
function groupRow(group) {
  const { call, title, finding } = group;
  const number = listed.get(group)?.length ?? 0;
  const row = el(
    "div.row.group",
    timeCell(group),
    el("span.subject", call ? el("code.name", title) : el("span.muted", title), call && el("code.muted", ` ${call.arguments.slice(0, 200)}`)),
    finding && el(`span.pill.${severityClass(finding)}`, severityClass(finding)),
    call && call.status !== "answered" && el("span.pill.medium", call.status),
    el("span.muted", count(number, "event")),
  );
  return Object.assign(row, { ariaLevel: "1", ariaExpanded: number > 0 ? String(isOpen(group)) : null });
}

/** @type {(event: TraceEvent) => HTMLElement} */
function eventRow(event) {
  const { argv, wire, detail, source } = event.extra;
  const plain = event.action === "spawn" ? "a new process" : event.subject || detail;
  const subject = wire?.summary ?? (argv ? commandLine(argv) : source ? `${source} → ${event.subject}` : plain);
  const isContext = event.group.call && event.phase !== "execution";
  const row = el(
    isContext ? "div.row.context" : "div.row",
    timeCell(event),
    el(`span.verb.${event.kind}`, ["system", "listen"].includes(event.action) ? event.syscall : event.action),
    el("code.subject", subject?.slice(0, 300)),
    isContext && el("span.pill", event.phase),
    event.count > 1 && el("span.muted", `× ${event.count}`),
    event.outcome !== "allowed" && el(`span.pill.${event.outcome}`, `${event.outcome === "denied" ? "refused " : ""}${event.errno ?? event.outcome}`),
  );
  return Object.assign(row, { ariaLevel: "2" });
}

/** @type {(open?: boolean) => void} */
function fold(open) {
  const row = rows[selected];
  if (!row) return;
  if ("events" in row) setOpen(row, open ?? !isOpen(row));
  select("events" in row || open !== false ? row : row.group);
}

/** @returns {void} */
function nextCited() {
  const all = [...listed].flatMap(([group, events]) => [group, ...events]);
  const from = all.indexOf(rows[selected]) + 1;
  const next = all.slice(from).concat(all).find((row) => row.finding && "group" in row);
  if (next) select(next);
}

/**
 * Adds the keys, the mouse and the buttons for each kind. `refresh` lists the rows again.
 * @param {() => void} refresh
 * @returns {() => void} What shows every kind again.
 */
export function bindTimeline(refresh) {
  const page = () => Math.floor(viewport.clientHeight / ROW_HEIGHT);
  /** @type {Record<string, (() => void) | undefined>} */
  const keys = {
    ArrowDown: () => moveTo(selected + 1),
    ArrowUp: () => moveTo(selected - 1),
    PageDown: () => moveTo(selected + page()),
    PageUp: () => moveTo(selected - page()),
    Home: () => moveTo(0),
    End: () => moveTo(rows.length),
    ArrowRight: () => fold(true),
    ArrowLeft: () => fold(false),
    Enter: () => fold(),
    " ": () => fold(),
    n: nextCited,
  };
  viewport.addEventListener("keydown", (press) => {
    const action = press.ctrlKey || press.metaKey || press.altKey ? undefined : keys[press.key];
    if (action) press.preventDefault();
    action?.();
  });
  viewport.addEventListener("click", (click) => {
    const row = /** @type {Element} */ (click.target).closest(".row");
    if (!row) return;
    moveTo(Number(row.id.slice("row-".length)));
    if ("events" in rows[selected]) fold();
  });
  viewport.addEventListener("scroll", paint);
  addEventListener("resize", paint);
  const toggles = KINDS.map((kind) => {
    const toggle = button(`toggle.${kind}`, kind, () => {
      if (!kindsShown.delete(kind)) kindsShown.add(kind);
      toggle.ariaPressed = String(kindsShown.has(kind));
      refresh();
    });
    return Object.assign(toggle, { ariaPressed: "true" });
  });
  byId("filters").append(...toggles);
  return () => toggles.forEach((toggle) => toggle.ariaPressed === "false" && toggle.click());
}
