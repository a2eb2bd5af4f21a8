// <log-terminal>: follows an attempt's log over a websocket. The protocol is in trials/web/live_log/consumer.py.

import { reportConnection } from "./connection.js";
import { cleanStart, NEWLINE, Screen } from "./screen.js";

const CONFIRM_EVERY_BYTES = 64 << 10;
const PART_BYTES = 512 << 10;
const KEPT_BYTES = 4 << 20;
const LONGEST_RETRY_MS = 5000;

class LogTerminal extends HTMLElement {
  #screen = new Screen(this, (start, end) => this.#gapMark(start, end));
  #offset = 0;
  #finished = false;
  #following = true;
  #failures = 0;
  #lastScroll = 0;
  #socket;
  #retry;

  constructor() {
    super();
    this.addEventListener("scroll", () => {
      // Only scrolling up stops following: the end also moves away by itself, as blocks are laid out.
      if (this.scrollHeight - this.scrollTop - this.clientHeight < 8) this.#following = true;
      else if (this.scrollTop < this.#lastScroll) this.#following = false;
      this.#lastScroll = this.scrollTop;
    });
  }

  connectedCallback() {
    if (!this.#finished) this.#connect();
    const found = new URLSearchParams(location.search).get("at");
    if (/^\d+$/.test(found)) this.#point(Number(found));
  }

  disconnectedCallback() {
    clearTimeout(this.#retry);
    this.#socket.onclose = this.#socket.onmessage = null;
    this.#socket.close();
    reportConnection("log", true);
  }

  follow() {
    this.#following = true;
    this.#keepAtEnd();
  }

  async jumpTo(offset) {
    if (!this.#screen.holds(offset) && offset < this.#offset) {
      this.#screen.write(offset, await this.#fetch(offset, Math.min(offset + PART_BYTES, this.#offset)));
    }
    this.#following = false;
    const element = this.#screen.elementAt(offset);
    if (element) settle(() => this.scrollTo({ top: element.offsetTop }));
  }

  // Shows the line that a search found, with what came before it.
  async #point(offset) {
    this.#following = false;
    const start = Math.max(0, offset - PART_BYTES / 8);
    const bytes = await this.#fetch(start, start + PART_BYTES);
    const skipped = start ? Math.min(cleanStart(bytes), offset - start) : 0;
    this.#screen.write(start + skipped, bytes.subarray(skipped));
    const lineEnd = bytes.indexOf(NEWLINE, offset - start) + 1;
    if (lineEnd) this.#screen.elementAt(start + lineEnd);
    const line = this.#screen.elementAt(offset);
    if (!line) return;
    line.classList.add("pointed");
    this.#following = false;
    settle(() => this.scrollTo({ top: line.offsetTop - this.clientHeight / 3 }));
  }

  #connect() {
    const address = new URL(`${this.dataset.socket}?offset=${this.#offset}`, location.href.replace(/^http/, "ws"));
    const socket = new WebSocket(address);
    this.#socket = socket;
    let confirmed = this.#offset;
    socket.binaryType = "arraybuffer";
    socket.onopen = () => {
      reportConnection("log", true);
      this.#say("Live");
    };
    socket.onmessage = ({ data }) => {
      this.#failures = 0;
      if (data === "end") return this.#finish();
      this.#show(Number(new DataView(data).getBigUint64(0)), new Uint8Array(data, 8));
      if (this.#offset - confirmed >= CONFIRM_EVERY_BYTES) {
        confirmed = this.#offset;
        socket.send(String(confirmed));
      }
    };
    socket.onclose = () => {
      if (this.#finished) return;
      reportConnection("log", false);
      this.#say("Reconnecting…");
      this.#retry = setTimeout(() => this.#connect(), Math.min(LONGEST_RETRY_MS, 250 * 2 ** this.#failures++));
    };
  }

  #show(start, bytes) {
    const skipped = start > this.#offset ? cleanStart(bytes) : 0;
    this.#offset = start + bytes.length;
    this.#screen.write(start + skipped, bytes.subarray(skipped));
    // Someone who reads further up keeps their place for much longer.
    this.#screen.dropOldest(this.#following ? KEPT_BYTES : 16 * KEPT_BYTES);
    this.#keepAtEnd();
  }

  #finish() {
    this.#finished = true;
    this.#screen.end();
    this.#say(this.#offset ? `Complete, ${size(this.#offset)}` : "No log is on record");
    this.#keepAtEnd();
  }

  #keepAtEnd() {
    if (this.#following) settle(() => this.#following && this.scrollTo({ top: this.scrollHeight }));
  }

  #gapMark(start, end) {
    const mark = Object.assign(document.createElement("div"), { className: "gap" });
    mark.append(`${size(end - start)} not shown`);
    if (end - start > PART_BYTES)
      mark.append(button(start ? "Show what follows" : "Show the start", () => this.#loadAfter(start)));
    mark.append(button("Show earlier output", () => this.#loadBefore(start, end)));
    return mark;
  }

  async #loadAfter(start) {
    this.#following = false;
    this.#screen.write(start, await this.#fetch(start, start + PART_BYTES));
    await this.jumpTo(start);
  }

  async #loadBefore(gapStart, end) {
    this.#following = false;
    const start = Math.max(gapStart, end - PART_BYTES);
    const bytes = await this.#fetch(start, end);
    const skipped = start > gapStart ? cleanStart(bytes) : 0;
    this.#screen.write(start + skipped, bytes.subarray(skipped));
    const seam = this.#screen.elementAt(end);
    settle(() => this.scrollTo({ top: seam.offsetTop - this.clientHeight / 2 }));
  }

  async #fetch(start, end) {
    const response = await fetch(`${this.dataset.parts}?start=${start}&length=${end - start}`, { redirect: "error" });
    if (!response.ok) throw new Error(`The log could not be read: ${response.status}`);
    return new Uint8Array(await response.arrayBuffer());
  }

  #say(words) {
    document.getElementById("log-status").textContent = words;
  }
}

// Blocks get their true height only once in sight, so a scroll is repeated until they have.
let settling;
function settle(scroll, frames = 4) {
  cancelAnimationFrame(settling);
  if (!frames) return;
  settling = requestAnimationFrame(() => {
    scroll();
    settle(scroll, frames - 1);
  });
}

function button(label, onclick) {
  return Object.assign(document.createElement("button"), { type: "button", textContent: label, onclick });
}

function size(bytes) {
  if (bytes < 1024) return `${bytes} bytes`;
  return bytes < 1 << 20 ? `${(bytes / 1024).toFixed(1)} KB` : `${(bytes / (1 << 20)).toFixed(1)} MB`;
}

customElements.define("log-terminal", LogTerminal);

document.addEventListener("click", ({ target }) => {
  const terminal = document.querySelector("log-terminal");
  if (target.matches("[data-log-offset]")) terminal.jumpTo(Number(target.dataset.logOffset));
  else if (target.matches("[data-log-end]")) terminal.follow();
});
