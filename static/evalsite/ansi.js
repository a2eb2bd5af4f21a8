// Turns a log's text into text nodes and coloured spans. Nothing from the log is ever parsed as markup.
// It follows colours, carriage returns and backspaces, and drops every other control sequence.

const TOKEN =
  /\x1b\[([0-?]*)[ -/]*([@-~])|\x1b[\]PX^_][^\x07\x1b\n]*(?:\x07|\x1b\\)?|\x1b[ -/]*[0-~]|[\0-\x08\x0a-\x1f\x7f]/g;
const UNFINISHED = /\x1b(?:\[[0-?]*[ -/]*|[\]PX^_][^\x07\x1b\n]*\x1b?|[ -/]*)$/;
const LONGEST_SEQUENCE = 2048;
const SWITCHES = {
  1: { bold: true },
  2: { dim: true },
  3: { italic: true },
  4: { underline: true },
  7: { inverse: true },
  22: { bold: false, dim: false },
  23: { italic: false },
  24: { underline: false },
  27: { inverse: false },
  39: { colour: null },
  49: { background: null },
};

export const PLAIN = {};

export class AnsiWriter {
  #decoder = new TextDecoder();
  #held = ""; // This is an escape sequence whose end has not arrived yet.
  #runs = []; // This is the unfinished line, as pairs of a style and a text.
  #overwrite = false;
  #line = document.createElement("span");
  lineCount = 0;

  constructor(element, style) {
    this.style = style;
    element.append(this.#line);
  }

  write(bytes) {
    this.#draw(this.#decoder.decode(bytes, { stream: true }));
  }

  end() {
    this.#draw(this.#decoder.decode());
  }

  #draw(more) {
    let text = this.#held + more;
    this.#held = UNFINISHED.exec(text.slice(-LONGEST_SEQUENCE))?.[0] ?? "";
    text = text.slice(0, text.length - this.#held.length);
    const finished = [];
    let position = 0;
    for (const { 0: token, 1: parameters, 2: command, index } of text.matchAll(TOKEN)) {
      this.#print(text.slice(position, index));
      position = index + token.length;
      if (token === "\n") this.#endLine(finished);
      else if (token === "\r" || (command === "G" && Number(parameters) <= 1)) this.#overwrite = true;
      else if (command === "K" && (this.#overwrite || parameters === "2")) this.#runs = [];
      else if (command === "m" && !/[<-?]/.test(parameters)) this.style = restyled(this.style, parameters);
      else if (token === "\b" && this.#runs.length) this.#runs.at(-1)[1] = this.#runs.at(-1)[1].slice(0, -1);
    }
    this.#print(text.slice(position));
    this.#line.before(nodes(finished));
    this.#line.replaceChildren(nodes(this.#runs));
  }

  #print(text) {
    if (!text) return;
    if (this.#overwrite) this.#runs = [];
    this.#overwrite = false;
    addRun(this.#runs, this.style, text);
  }

  #endLine(finished) {
    for (const [style, text] of this.#runs) addRun(finished, style, text);
    addRun(finished, PLAIN, "\n");
    this.#runs = [];
    this.#overwrite = false;
    this.lineCount += 1;
  }
}

function addRun(runs, style, text) {
  if (runs.at(-1)?.[0] === style) runs.at(-1)[1] += text;
  else runs.push([style, text]);
}

function nodes(runs) {
  const fragment = document.createDocumentFragment();
  for (const [style, text] of runs) fragment.append(style === PLAIN ? text : styledSpan(style, text));
  return fragment;
}

export function styledSpan(style, text) {
  const span = document.createElement("span");
  span.textContent = text;
  span.className = ["bold", "dim", "italic", "underline"].filter((name) => style[name]).join(" ");
  span.style.color = (style.inverse ? (style.background ?? "var(--screen)") : style.colour) ?? "";
  span.style.background = (style.inverse ? (style.colour ?? "var(--ink)") : style.background) ?? "";
  return span;
}

function restyled(before, parameters) {
  const codes = parameters
    .replace(/([34]8:2):\d*(:\d+:\d+:\d+)/g, "$1$2")
    .split(/[;:]/)
    .map(Number);
  let style = { ...before };
  while (codes.length) {
    const code = codes.shift();
    const part = (code >= 40 && code < 50) || code >= 100 ? "background" : "colour";
    if (code === 0) style = {};
    else if (code in SWITCHES) Object.assign(style, SWITCHES[code]);
    else if (code === 38 || code === 48)
      style[part] = codes.shift() === 5 ? palette(codes.shift()) : `rgb(${codes.splice(0, 3)})`;
    else if (code >= 30 && code < 48) style[part] = palette(code % 10);
    else if (code >= 90 && code < 108 && code % 10 < 8) style[part] = palette(8 + (code % 10));
  }
  return Object.values(style).some(Boolean) ? style : PLAIN;
}

// The 256 colours of xterm are 16 named ones, a 6 x 6 x 6 cube, then 24 greys.
function palette(number) {
  if (number < 16) return `var(--ansi-${number})`;
  if (number >= 232) return `rgb(${Array(3).fill(8 + 10 * (number - 232))})`;
  const levels = [36, 6, 1].map((step) => Math.floor((number - 16) / step) % 6);
  return `rgb(${levels.map((level) => (level ? 55 + 40 * level : 0))})`;
}
