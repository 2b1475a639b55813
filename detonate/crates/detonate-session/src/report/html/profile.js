// The profile: a reviewer's questions with their answers, each of which leads to its evidence.

import { callGroups, eventAt, referenceOf, report } from "./data.js";
import { button, byId, el } from "./dom.js";
import { showFlows } from "./flows.js";

/**
 * @param {import("./findings.js").Jump} jump
 * @returns {void}
 */
export function showProfile(jump) {
  /** @param {import("./data.js").Evidence} evidence */
  const link = (evidence) => {
    const reference = referenceOf(evidence);
    const isItsCall = (/** @type {import("./data.js").Group} */ group) => group.call && referenceOf(group.call.evidence) === reference;
    const row = eventAt.get(reference) ?? [...callGroups.values()].find(isItsCall);
    return row ? button("link", reference, () => jump(row)) : el("code.muted", reference);
  };
  /** @param {import("./data.js").Line} line */
  const answer = ({ text, severity, evidence }) => {
    const mark = severity && !["low", "info"].includes(severity) && el(`span.pill.${severity}`, severity);
    return el(evidence ? "p" : "p.muted", mark, mark && " ", text, " ", evidence && link(evidence));
  };
  const rows = report.answers.flatMap(({ question, lines }) => [el("dt", question), el("dd", ...lines.map(answer))]);
  byId("answers").replaceChildren(el("dl", ...rows));
  showFlows(jump);
}
