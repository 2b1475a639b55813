// The whole run at a glance: one lane for the calls, and one for each kind of event.

import { KINDS, groups, origin, severityClass } from "./data.js";
import { byId, duration, el } from "./dom.js";

/**
 * @typedef {import("./data.js").TraceEvent} TraceEvent
 * @typedef {import("./data.js").Group} Group
 */

/** A lane has at most one mark in each column, however many events there are. */
const COLUMNS = 300;

const timestamps = Float64Array.from(
  groups.flatMap((group) => [group.start, group.call?.end ?? group.start].concat(group.events.map((event) => event.time))),
).sort();
/** Each step is as long as the root of its time, so a wait of seconds leaves room for a call of microseconds. */
const distances = new Float64Array(timestamps.length);
for (let index = 1; index < timestamps.length; index++) {
  distances[index] = distances[index - 1] + Math.cbrt(timestamps[index] - timestamps[index - 1]);
}
const extent = distances.at(-1) || 1;
const cursor = el("i.cursor");

/**
 * The first place in `sorted` that holds at least `value`, or else the last.
 * @param {Float64Array} sorted
 * @param {number} value
 * @returns {number}
 */
function firstAtLeast(sorted, value) {
  let [low, high] = [0, sorted.length - 1];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (sorted[middle] < value) low = middle + 1;
    else high = middle;
  }
  return low;
}

/** @type {(time: number) => number} */
const shareAt = (time) => distances[firstAtLeast(timestamps, time)] / extent;
/** @type {(share: number) => number} */
const timeAt = (share) => timestamps[firstAtLeast(distances, share * extent)];

/**
 * @param {HTMLElement} mark
 * @param {number} share
 * @returns {HTMLElement}
 */
function placed(mark, share) {
  mark.style.left = `${share * 100}%`;
  return mark;
}

/**
 * Draws the calls and events that are listed. A click on a lane picks the nearest of its rows.
 * @param {Group[]} calls
 * @param {TraceEvent[]} events
 * @param {(row: TraceEvent | Group) => void} pick
 * @returns {void}
 */
export function drawChart(calls, events, pick) {
  const chart = byId("chart");
  chart.hidden = timestamps.length === 0;
  const kinds = KINDS.filter((kind) => kind !== "system" || events.some((event) => event.kind === kind));
  const lanes = [lane("calls", calls, pick), ...kinds.map((kind) => lane(kind, events.filter((event) => event.kind === kind), pick))];
  const times = new Set([0, 0.2, 0.4, 0.6, 0.8].map(timeAt));
  const ticks = [...times].filter((time) => shareAt(time) < 0.93).map((time) => placed(el("span", duration(time - origin)), shareAt(time)));
  chart.replaceChildren(...lanes.flat(), el("span"), el("div.axis", ...ticks, cursor));
}

/**
 * @param {string} name
 * @param {(TraceEvent | Group)[]} rows
 * @param {(row: TraceEvent | Group) => void} pick
 * @returns {HTMLElement[]}
 */
function lane(name, rows, pick) {
  /** @type {Map<number, TraceEvent | Group>} */
  const columns = new Map();
  for (const row of rows) {
    const column = Math.round(shareAt(timeOf(row)) * COLUMNS);
    if (!columns.has(column) || (row.finding && !columns.get(column)?.finding)) columns.set(column, row);
  }
  const marks = [...columns.values()].map((row) => {
    const [start, classes] = [shareAt(timeOf(row)), row.finding ? `.cited.${severityClass(row.finding)}` : ""];
    if (!("events" in row)) return placed(el(`i${classes}`), start);
    const width = shareAt(row.call?.end ?? Infinity) - start;
    const bar = placed(el(`b${classes}`, width > 0.04 && row.title), start);
    bar.style.width = `${width * 100}%`;
    return bar;
  });
  const track = el(`div.lane.${name}`, ...marks);
  track.addEventListener("click", (click) => {
    const { left, width } = track.getBoundingClientRect();
    const target = ((click.clientX - left) / width) * COLUMNS;
    const [nearest] = [...columns.keys()].sort((a, b) => Math.abs(a - target) - Math.abs(b - target));
    const hit = marks.findIndex((mark) => mark === click.target);
    const row = hit >= 0 ? [...columns.values()][hit] : columns.get(nearest);
    if (row) pick(row);
  });
  return [el("span", name), track];
}

/**
 * @param {TraceEvent | Group} row
 * @returns {number}
 */
export function timeOf(row) {
  return "events" in row ? (row.call?.start ?? row.start) : row.time;
}

/**
 * @param {TraceEvent | Group | undefined} row
 * @returns {void}
 */
export function moveCursor(row) {
  cursor.hidden = !row;
  if (row) placed(cursor, shareAt(timeOf(row)));
}
