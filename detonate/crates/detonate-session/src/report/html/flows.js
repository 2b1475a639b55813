// Draws where the user's data goes: its kinds on the left, the hosts on the right, and a line for each flow.
// A suspect flow is one that a finding of medium or more is about.

import { eventAt, referenceOf, report } from "./data.js";
import { byId, count, el } from "./dom.js";

/**
 * @typedef {import("./data.js").Host} Host
 * @typedef {{ title: string, note: string, kind: string, reaches: (host: Host) => boolean }} Origin
 */

const MAX_HOSTS = 7;
const MAX_KEYS = 3;
const SVG = "http://www.w3.org/2000/svg";

/** @returns {Origin[]} */
function origins() {
  /** @type {(kind: string, title: string, note: string) => Origin} */
  const ofKind = (kind, title, note) => ({ kind, title, note, reaches: (host) => host.receives.includes(kind) });
  /** @param {string} name */
  const key = (name) => ({ ...ofKind("credential", name, "a key that you gave"), reaches: (/** @type {Host} */ host) => host.credentials.includes(name) });
  const keys = report.credentials.length > MAX_KEYS ? [ofKind("credential", "Your keys", count(report.credentials.length, "key"))] : report.credentials.map(key);
  const nothing = { ...ofKind("", "Nothing recognised", "contact only"), reaches: (/** @type {Host} */ host) => host.receives.length === 0 };
  return [
    ofKind("arguments", "Arguments", "what calls pass in"),
    ...keys,
    ofKind("user-data", "Your files", "data folder and mounts"),
    ofKind("canary", "Planted secrets", "SSH, cloud and other keys"),
    ...(report.hosts.some(nothing.reaches) ? [nothing] : []),
  ];
}

/**
 * @param {Host} host
 * @returns {string}
 */
function describeHost({ host, relation, own_by_credential, telemetry, requests, ports }) {
  const other = /^(127(\.\d+){3}|::1)$/.test(host) ? "on this machine" : "third party";
  const whose = { own: own_by_credential ? "its own, by the key" : "its own", named: "named by you" }[relation] ?? other;
  const traffic = requests > 0 ? count(requests, "request") : ports.length > 0 ? "content not seen" : "only looked up";
  return [whose, telemetry && "telemetry", traffic].filter(Boolean).join(" · ");
}

/**
 * The class of a flow: its host's severity if it is suspect.
 * @param {Origin} origin
 * @param {Host} host
 * @returns {string}
 */
function toneOf({ kind }, host) {
  const isSuspect = kind === "" ? !["low", "info", null].includes(host.severity) : host.suspect.includes(kind);
  return isSuspect ? `suspect ${host.severity}` : kind === "" ? "empty-handed" : "expected";
}

/**
 * @param {import("./findings.js").Jump} jump
 * @returns {void}
 */
export function showFlows(jump) {
  const [sources, hosts] = [origins(), report.hosts.slice(0, MAX_HOSTS)];
  const left = sources.map((origin) => {
    const stays = !report.hosts.some(origin.reaches);
    return el(stays ? "div.end.stays" : "div.end", el("b", origin.title), el("span", stays ? "not seen leaving" : origin.note));
  });
  const right = hosts.map((host) => {
    const event = eventAt.get(host.evidence[0] && referenceOf(host.evidence[0]));
    const tone = ["low", "info", null].includes(host.severity) ? host.relation : `suspect.${host.severity}`;
    const box = el(`${event ? "button" : "div"}.end.${tone}`, el("b", host.host), el("span", describeHost(host)));
    box.title = host.host;
    if (event) box.addEventListener("click", () => jump(event));
    return box;
  });
  const more = report.hosts.length - hosts.length;
  if (more > 0 || hosts.length === 0) {
    right.push(el("div.end.stays", el("b", more > 0 ? `${more} more` : "No host"), el("span", more > 0 ? "in report.json" : "it contacted nobody")));
  }

  // Each column spreads its boxes evenly, so a box's middle is known without measuring it.
  const lines = document.createElementNS(SVG, "svg");
  lines.setAttribute("viewBox", "0 0 100 100");
  lines.setAttribute("preserveAspectRatio", "none");
  lines.setAttribute("role", "img");
  const flows = sources.flatMap((origin, from) => hosts.flatMap((host, to) => (origin.reaches(host) ? [{ origin, host, from, to }] : [])));
  lines.setAttribute("aria-label", flows.map(({ origin, host }) => `${origin.title} to ${host.host}`).join("; ") || "No flows");
  for (const { origin, host, from, to } of flows) {
    const [start, end] = [((from + 0.5) * 100) / left.length, ((to + 0.5) * 100) / right.length];
    const path = document.createElementNS(SVG, "path");
    path.setAttribute("d", `M0 ${start} C50 ${start} 50 ${end} 100 ${end}`);
    path.setAttribute("class", toneOf(origin, host));
    lines.append(path);
  }
  /** @param {HTMLElement[]} boxes */
  const column = (boxes) => el("div.ends", ...boxes.map((box) => el("div", box)));
  byId("flows").replaceChildren(
    el("div.sides", el("span", "Your data"), el("span", "Where it goes")),
    el("div.diagram", column(left), el("div.lines", lines), column(right)),
    el("figcaption", el("span.key.expected", "expected"), el("span.key.suspect.medium", "to review"), el("span.key.suspect.high", "suspect"), el("span.key.empty-handed", "contact only")),
  );
}
