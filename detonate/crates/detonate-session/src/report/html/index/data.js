// The catalogue that is embedded in the page.

import { byId } from "../dom.js";

/**
 * @typedef {object} Server
 * @property {string} name
 * @property {string} verdict
 * @property {number} rank
 * @property {[number, number] | null} tools
 * @property {number} failing
 * @property {number} lesser
 * @property {string[]} hosts
 * @property {string[]} programs
 * @property {string} note
 * @property {string[]} folders
 */

/** @type {{ verdict: string, totals: string, problems: string[], servers: Server[] }} */
export const catalogue = JSON.parse(byId("data").textContent ?? "");

/**
 * The share of a server's tools that were exercised: 1 if it has none, and -1 if it did not run.
 * @param {Server} server
 * @returns {number}
 */
export function coverageOf({ tools }) {
  if (!tools) return -1;
  return tools[1] === 0 ? 1 : tools[0] / tools[1];
}

/**
 * The class that gives a verdict its colour.
 * @param {string} verdict
 * @returns {string}
 */
export function toneOf(verdict) {
  return verdict.replaceAll(" ", "-");
}
