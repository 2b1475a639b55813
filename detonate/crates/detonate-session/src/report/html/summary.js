// The verdict at the top of the page, and the facts of the run at its end.

import { SEVERITIES, report, severityClass } from "./data.js";
import { byId, commandLine, count, disclosure, duration, el, definitionList } from "./dom.js";

/** @returns {void} */
export function showSummary() {
  const { capture, server, run, coverage } = report;
  const exercised = coverage.filter(({ status }) => status === "worked" || status === "simulated").length;
  const needsReview = report.verdict === "clean" && report.findings.some((finding) => severityClass(finding) === "medium");
  const calls = report.calls.length + report.omitted.calls;
  const omitted = Object.entries(report.omitted).filter(([, number]) => number > 0);
  /** @type {(value: string, label: string) => HTMLElement} */
  const figure = (value, label) => el("div.figure", el("b", value), el("span", label));
  byId("summary").replaceChildren(
    el(
      `div.verdict.${needsReview ? "medium" : report.verdict}`,
      el(
        "div.headline",
        el("p.eyebrow", el("span.pill.solid", report.verdict), needsReview && el("b", "with findings to review"), el("code", server.source), run.state === "running" && "still running"),
        el("h1", server.name || "Imported trace"),
        el("p.lead", sentence()),
      ),
      el(
        "div.figures",
        figure(`${exercised}/${coverage.length}`, "tools exercised"),
        figure(calls.toLocaleString("en"), calls === 1 ? "call" : "calls"),
        figure(capture.events.toLocaleString("en"), "events"),
        figure(capture.lost.toLocaleString("en"), "lost"),
      ),
      capture.gaps.length > 0 &&
        el("ul.gaps", ...capture.gaps.slice(0, 50).map((gap) => el("li", el("span.pill.medium", gap.kind), " ", gap.detail))),
      capture.not_observed.length > 0 &&
        disclosure(el("summary", "What this kind of run cannot observe"), () => [bullets(capture.not_observed)]),
      ...omitted.map(([name, number]) => el("p.note", `${number.toLocaleString("en")} more ${name} are only in report.json.`)),
    ),
  );
  byId("run-facts").replaceChildren(runFacts());
}

/** @returns {string} */
function sentence() {
  const counts = [...SEVERITIES, "accepted"].flatMap((severity) => {
    const number = report.findings.filter((finding) => severityClass(finding) === severity).length;
    return number > 0 ? [`${number.toLocaleString("en")} ${severity}`] : [];
  });
  const found = counts.length > 0 ? `${count(report.findings.length, "finding")}: ${counts.join(", ")}.` : "No findings.";
  const { complete, gaps } = report.capture;
  const whole = report.sandbox.kind === "hosted" ? "The server is hosted, so nothing was traced." : "The capture is complete.";
  const capture = complete ? whole : `The capture has ${count(gaps.length, "gap")}, so more may have happened.`;
  return `${found} ${report.exercised[0].toUpperCase()}${report.exercised.slice(1)}. ${capture}`;
}

/**
 * @param {string[]} items
 * @returns {HTMLElement | false}
 */
function bullets(items) {
  return items.length > 0 && el("ul", ...items.map((item) => el("li", item)));
}

/** @returns {HTMLElement} */
function runFacts() {
  const { run, server, sandbox } = report;
  const started = Number(run.started) > 0 && new Date(Number(run.started) * 1e3).toISOString();
  const packages = server.packages.map(({ name, version }) => `${name} ${version}`);
  /** @param {string[]} items */
  const lines = (items) => items.length > 0 && el("div", ...items.map((item) => el("div", el("code", item))));
  return definitionList([
    ["Recorded by", `detonate ${run.version} ${run.command}`],
    ["Started", started && `${started.slice(0, 19).replace("T", " ")} UTC`],
    ["State", run.ended ? `${run.state} after ${duration((Number(run.ended) - Number(run.started)) * 1e6)}` : run.state],
    ["Error", run.error && el("pre", run.error)],
    ["Command", server.command.length > 0 && el("code", commandLine(server.command))],
    ["Variables", lines(Object.entries(server.env).map(([name, value]) => `${name}=${value}`))],
    ["Transport", sandbox.transport && `${sandbox.transport} ${sandbox.endpoint ?? ""}`],
    ["Sandbox", sandbox.kind === "hosted" ? "none" : sandbox.kind && `${sandbox.kind} on Linux ${sandbox.kernel}, ${sandbox.isolation} isolation, network: ${sandbox.network}`],
    ["Allowed hosts", lines(sandbox.allowed_hosts)],
    ["Mounts", lines(sandbox.mounts)],
    ["Packages", packages.length > 0 && disclosure(el("summary", count(packages.length, "package")), () => [lines(packages)])],
    ["Run", run.id && el("code", run.id)],
  ]);
}
