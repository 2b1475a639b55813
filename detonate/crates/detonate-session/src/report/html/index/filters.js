// The controls that choose which servers are listed.

import { byId } from "../dom.js";
import { catalogue, coverageOf } from "./data.js";

/** @typedef {import("./data.js").Server} Server */

/** A browser's list of suggestions gets slow when it is long. */
const MAX_SUGGESTIONS = 200;
/** @type {Record<string, (share: number) => boolean>} */
const COVERAGES = {
  "All tools": (share) => share === 1,
  "Not all tools": (share) => share < 1,
  "Under half": (share) => share < 0.5,
  "No tool": (share) => share <= 0,
};
const CONTROLS = ["search", "verdict", "coverage", "hosts", "programs"];

/** @type {(id: string) => HTMLInputElement} */
const control = (id) => /** @type {HTMLInputElement} */ (byId(id));

/**
 * What has been typed into a control, in lower case.
 * @param {string} id
 * @returns {string}
 */
export function typed(id) {
  return control(id).value.trim().toLowerCase();
}

/**
 * Gives the controls their choices, and has them call `refresh`.
 * @param {() => void} refresh
 * @returns {void}
 */
export function bindFilters(refresh) {
  const verdicts = tally(catalogue.servers.toSorted((a, b) => b.rank - a.rank).map(({ verdict }) => verdict));
  byId("verdict").append(...verdicts.map(([verdict, number]) => new Option(`${verdict} (${number.toLocaleString("en")})`, verdict)));
  byId("coverage").append(...Object.keys(COVERAGES).map((label) => new Option(label)));
  for (const kind of /** @type {const} */ (["hosts", "programs"])) {
    // A suggestion cannot mark a hidden character.
    const names = catalogue.servers.flatMap((server) => server[kind]).filter((name) => /^[!-~]+$/.test(name));
    const commonest = tally(names).sort((a, b) => b[1] - a[1]).slice(0, MAX_SUGGESTIONS);
    byId(`known-${kind}`).append(...commonest.map(([name]) => new Option(name)));
  }
  for (const id of CONTROLS) control(id).addEventListener("input", refresh);
  addEventListener("keydown", (press) => {
    if (press.key === "/" && !(press.target instanceof HTMLInputElement)) {
      press.preventDefault();
      control("search").focus();
      control("search").select();
    } else if (press.key === "Escape") {
      for (const id of CONTROLS) control(id).value = "";
      refresh();
    }
  });
}

/**
 * @param {string[]} names
 * @returns {[string, number][]}
 */
function tally(names) {
  const numbers = new Map();
  for (const name of names) numbers.set(name, (numbers.get(name) ?? 0) + 1);
  return [...numbers];
}

/** @returns {Server[]} */
export function matchingServers() {
  const [verdict, coverage] = [control("verdict").value, COVERAGES[control("coverage").value]];
  const [host, program, terms] = [typed("hosts"), typed("programs"), typed("search").split(/\s+/)];
  /** @type {(texts: string[], part: string) => boolean} */
  const anyHas = (texts, part) => part === "" || texts.some((text) => text.toLowerCase().includes(part));
  return catalogue.servers.filter(
    (server) =>
      (verdict === "" || server.verdict === verdict) &&
      (!coverage || coverage(coverageOf(server))) &&
      anyHas(server.hosts, host) &&
      anyHas(server.programs, program) &&
      terms.every((term) => anyHas([server.name, server.note], term) || anyHas(server.hosts, term) || anyHas(server.programs, term)),
  );
}
