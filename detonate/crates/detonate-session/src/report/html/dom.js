// Builds elements. Every string becomes a text node, with its hidden characters shown.

/** @typedef {Node | string | false | null | undefined} Child */

const HIDDEN = /([\u{e0020}-\u{e007e}]+|[\p{Cc}\p{Cf}\p{Cs}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}])/u;
/** A list starts short, so that the sections below it stay in reach. */
const [FIRST_PAGE, LATER_PAGES] = [15, 200];

/**
 * An element, from a name such as `span.pill.high`.
 * @param {string} name
 * @param {...Child} children
 * @returns {HTMLElement}
 */
export function el(name, ...children) {
  const [tag, ...classes] = name.split(".");
  const element = document.createElement(tag);
  element.className = classes.join(" ");
  for (const child of children) {
    if (child) element.append(typeof child === "string" ? reveal(child, tag === "pre") : child);
  }
  return element;
}

/**
 * @param {string} text
 * @param {boolean} keepLines
 * @returns {Node}
 */
function reveal(text, keepLines) {
  const fragment = document.createDocumentFragment();
  // A wall of white space is another way to hide what follows it.
  const shown = text.replace(/\s{80,}/g, (run) => ` ⟨${run.length} blanks⟩ `);
  shown.split(HIDDEN).forEach((piece, index) => {
    const isPlain = index % 2 === 0 || (keepLines && "\n\t".includes(piece));
    fragment.append(isPlain ? piece : el("mark.unseen", describeHidden(piece)));
  });
  return fragment;
}

/**
 * @param {string} hidden
 * @returns {string}
 */
function describeHidden(hidden) {
  const codes = [...hidden].map((character) => character.codePointAt(0) ?? 0);
  // Tag characters mirror ASCII, and a model reads them as such.
  if (codes[0] >= 0xe0020 && codes[0] <= 0xe007e) {
    return `invisible: ${codes.map((code) => String.fromCharCode(code - 0xe0000)).join("")}`;
  }
  const name = { "\n": "\\n", "\r": "\\r", "\t": "\\t" }[hidden];
  return name ?? `U+${codes[0].toString(16).toUpperCase().padStart(4, "0")}`;
}

/**
 * @param {string} id
 * @returns {HTMLElement}
 */
export function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/**
 * @param {string} name
 * @param {string} label
 * @param {() => void} action
 * @returns {HTMLElement}
 */
export function button(name, label, action) {
  const element = el(`button.${name}`, label);
  element.addEventListener("click", action);
  return element;
}

/**
 * A list of terms and values, without those that have no value.
 * @param {[string, Child][]} pairs
 * @returns {HTMLElement}
 */
export function definitionList(pairs) {
  return el("dl", ...pairs.flatMap(([term, value]) => (value ? [el("dt", term), el("dd", value)] : [])));
}

/**
 * A row that opens. Its body is built when it first does.
 * @param {HTMLElement} summary
 * @param {() => Child[]} body
 * @param {boolean} isOpen
 * @returns {HTMLElement}
 */
export function disclosure(summary, body, isOpen = false) {
  const details = el("details", summary);
  const fill = () => details.children.length === 1 && details.append(el("div.body", ...body()));
  details.addEventListener("toggle", fill);
  if (details.toggleAttribute("open", isOpen)) fill();
  return details;
}

/**
 * Fills `list` with the first items, and a button that adds more.
 * @template T
 * @param {HTMLElement} list
 * @param {T[]} items
 * @param {(item: T, index: number) => HTMLElement} render
 * @param {string} ifNone
 * @returns {void}
 */
export function paged(list, items, render, ifNone) {
  /** @param {number} from */
  const show = (from) => {
    const size = from === 0 && items.length > 2 * FIRST_PAGE ? FIRST_PAGE : LATER_PAGES;
    const page = items.slice(from, from + size).map((item, index) => render(item, from + index));
    const left = items.length - from - page.length;
    const more = button("more", `Show more (${left.toLocaleString("en")} left)`, () => {
      more.remove();
      show(from + size)[0].querySelector(/** @type {"button"} */ ("summary, button"))?.focus();
    });
    list.append(...page, ...(left > 0 ? [more] : []));
    return page;
  };
  list.replaceChildren(...(items.length === 0 ? [el("p.empty", ifNone)] : []));
  show(0);
}

/**
 * @param {number} number
 * @param {string} noun
 * @returns {string}
 */
export function count(number, noun) {
  const ending = number === 1 ? "" : noun.endsWith("s") ? "es" : "s";
  return `${number.toLocaleString("en")} ${noun}${ending}`;
}

/**
 * @param {number} micros
 * @returns {string}
 */
export function duration(micros) {
  if (micros < 1e6) return `${(micros / 1e3).toFixed(micros < 1e4 ? 1 : 0)} ms`;
  return micros < 12e7 ? `${(micros / 1e6).toFixed(2)} s` : `${(micros / 6e7).toFixed(1)} min`;
}

/**
 * JSON with one member on each line. It is not parsed, so its spelling stays and it may be cut short.
 * @param {string} json
 * @returns {HTMLElement}
 */
export function jsonBlock(json) {
  let depth = 0;
  const indent = () => `\n${"  ".repeat(Math.max(0, Math.min(depth, 20)))}`;
  const text = json.replace(/"(?:[^"\\]|\\.)*"?|\{\s*\}|\[\s*\]|[{}[\],:]|\s+/g, (token) => {
    if (token === "{" || token === "[") return (depth++, token + indent());
    if (token === "}" || token === "]") return (depth--, indent() + token);
    return { ",": `,${indent()}`, ":": ": " }[token] ?? token.trim();
  });
  return el("pre", text);
}

/**
 * @param {readonly string[]} argv
 * @returns {string}
 */
export function commandLine(argv) {
  return argv.map((word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`)).join(" ");
}
