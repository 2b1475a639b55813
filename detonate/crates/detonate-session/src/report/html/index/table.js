// The table of servers. It builds a page of rows at a time, however many there are.

import { button, byId, el } from "../dom.js";
import { coverageOf, toneOf } from "./data.js";
import { typed } from "./filters.js";

/** @typedef {import("./data.js").Server} Server */
/** @typedef {import("../dom.js").Child} Child */
/** @typedef {{ title: string, compare: (a: Server, b: Server) => number, first: 1 | -1 }} Column */

const ROWS_PER_PAGE = 100;
const NAMES_PER_CELL = 3;
const { compare: byText } = new Intl.Collator("en", { numeric: true });

/**
 * `first` is the direction of the first click, which puts what needs attention at the top.
 * @type {Column[]}
 */
const COLUMNS = [
  { title: "Server", compare: (a, b) => byText(a.name, b.name), first: 1 },
  { title: "Verdict", compare: (a, b) => a.rank - b.rank, first: -1 },
  { title: "Coverage", compare: (a, b) => coverageOf(a) - coverageOf(b), first: 1 },
  { title: "Findings", compare: (a, b) => a.failing - b.failing || a.lesser - b.lesser, first: -1 },
  { title: "Hosts", compare: (a, b) => a.hosts.length - b.hosts.length, first: -1 },
  { title: "Programs", compare: (a, b) => a.programs.length - b.programs.length, first: -1 },
  { title: "Note", compare: (a, b) => byText(a.note, b.note), first: -1 },
];

let order = { column: COLUMNS[1], direction: -1 };
/** @type {Server[]} */
let listed = [];

/**
 * Makes the headings, and has them call `refresh` when the order changes.
 * @param {() => void} refresh
 * @returns {void}
 */
export function bindTable(refresh) {
  for (const column of COLUMNS) {
    const sort = () => {
      order = { column, direction: order.column === column ? -order.direction : column.first };
      refresh();
    };
    byId("headings").append(el(`th.by-${column.title.toLowerCase()}`, button("sort", column.title, sort)));
  }
  byId("more").addEventListener("click", () => addPage().find((row) => row.querySelector("a"))?.querySelector("a")?.focus());
}

/**
 * Servers that sort alike keep the order of the list.
 * @param {Server[]} servers
 * @returns {void}
 */
export function showTable(servers) {
  const { column, direction } = order;
  listed = servers.toSorted((a, b) => direction * column.compare(a, b));
  COLUMNS.forEach((each, index) => {
    byId("headings").children[index].ariaSort = each !== column ? null : direction > 0 ? "ascending" : "descending";
  });
  byId("servers").replaceChildren();
  addPage();
}

/** @returns {HTMLElement[]} */
function addPage() {
  const from = byId("servers").childElementCount;
  const rows = listed.slice(from, from + ROWS_PER_PAGE).map(serverRow);
  const left = listed.length - from - rows.length;
  byId("servers").append(...rows);
  byId("more").hidden = left === 0;
  byId("more").textContent = `Show more (${left.toLocaleString("en")} left)`;
  return rows;
}

/**
 * @param {Server} server
 * @returns {HTMLElement}
 */
function serverRow(server) {
  const { tools, failing, lesser } = server;
  return el(
    "tr",
    el("th", reportLink(server)),
    el("td", el(`span.pill.${toneOf(server.verdict)}`, server.verdict)),
    el("td", tools && `${Math.floor(100 * coverageOf(server))}% `, el("span.muted", tools ? tools.join("/") : "–")),
    el("td", failing > 0 && el("div", `${failing} failing`), lesser > 0 && el("div.muted", `${lesser} lesser`)),
    el("td", ...someNames(server.hosts, typed("hosts"))),
    el("td", ...someNames(server.programs, typed("programs"))),
    el("td.muted", server.note),
  );
}

/**
 * The link is always a path below the page, whatever the folders are called.
 * @param {Server} server
 * @returns {Child}
 */
function reportLink({ name, folders }) {
  if (folders.length === 0) return name;
  const link = el("a", name);
  link.setAttribute("href", [".", ...folders.map(encodeURIComponent), "report.html"].join("/"));
  return link;
}

/**
 * The first few names, with those that the filter asks for in front.
 * @param {string[]} names
 * @param {string} wanted
 * @returns {Child[]}
 */
function someNames(names, wanted) {
  /** @type {(name: string) => number} */
  const fit = (name) => Number(name.toLowerCase().includes(wanted));
  const first = names.toSorted((a, b) => fit(b) - fit(a)).slice(0, NAMES_PER_CELL);
  const others = names.length - first.length;
  return [...first.map((name) => el("code", name)), others > 0 && el("span.muted", `and ${others.toLocaleString("en")} more`)];
}
