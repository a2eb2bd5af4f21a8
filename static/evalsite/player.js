// <cast-player>: plays a terminal recording. The server emulates the terminal; see trials/web/trial/recordings.py.

import { styledSpan } from "./ansi.js";

const LONGEST_PAUSE_SEC = 1.5;

class CastPlayer extends HTMLElement {
  #frames = [{ seconds: 0, rows: [] }]; // each with all its rows; those that did not change are shared
  #shown = [];
  #seconds = 0;
  #length = 0;
  #playing = false;
  #animation;

  connectedCallback() {
    const named = (name) => this.querySelector(`[name=${name}]`);
    Object.assign(this, {
      button: named("play"),
      position: named("position"),
      speed: named("speed"),
      skip: named("skip"),
    });
    this.screen = this.querySelector("pre");
    this.button.onclick = () => this.#play(!this.#playing);
    this.position.oninput = () => this.#seek(this.position.valueAsNumber);
    this.#load().catch((error) => this.#say(error.message));
  }

  disconnectedCallback() {
    this.#play(false);
  }

  async #load() {
    const response = await fetch(this.dataset.frames, { redirect: "error" });
    if (!response.ok) throw new Error(`The recording could not be read: ${response.status}`);
    this.#say("");
    for await (const value of jsonLines(response)) {
      if (Array.isArray(value))
        this.#frames.push({ seconds: value[0], rows: Object.assign([...this.#frames.at(-1).rows], value[1]) });
      else if (value.problem) this.#say(value.problem);
      else if (value.cut) this.#say(`Only the first ${clock(this.#frames.at(-1).seconds)} can be played here.`);
      else this.#prepare(value);
    }
    // The last screen says most about how the trial went.
    if (!this.#playing && !this.#seconds) this.#seek(this.#length);
  }

  #prepare({ rows, seconds }) {
    this.screen.replaceChildren(...Array.from({ length: rows }, () => document.createElement("div")));
    this.position.max = this.#length = seconds;
    this.button.disabled = false;
    this.#seek(0);
  }

  #play(playing) {
    this.#playing = playing;
    this.button.textContent = playing ? "Pause" : "Play";
    cancelAnimationFrame(this.#animation);
    if (!playing) return;
    if (this.#seconds >= this.#length) this.#seek(0);
    let before = performance.now();
    const advance = (now) => {
      const next = this.#frames.find((frame) => frame.seconds > this.#seconds)?.seconds ?? this.#length;
      const from = this.skip.checked ? Math.max(this.#seconds, next - LONGEST_PAUSE_SEC) : this.#seconds;
      this.#seek(Math.min(this.#length, from + (Math.max(0, now - before) / 1000) * this.speed.value));
      before = now;
      if (this.#seconds < this.#length) this.#animation = requestAnimationFrame(advance);
      else this.#play(false);
    };
    this.#animation = requestAnimationFrame(advance);
  }

  #seek(seconds) {
    this.position.value = this.#seconds = seconds;
    this.querySelector("[data-clock]").textContent = `${clock(seconds)} / ${clock(this.#length)}`;
    const { rows } = this.#frames.findLast((frame) => frame.seconds <= seconds);
    [...this.screen.children].forEach((line, row) => {
      if (rows[row] !== this.#shown[row])
        line.replaceChildren(...(rows[row] ?? []).map(([text, style]) => styledSpan(style, text)));
    });
    this.#shown = rows;
  }

  #say(words) {
    this.querySelector("[role=status]").textContent = words;
  }
}

async function* jsonLines(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let part = await reader.read(); !part.done; part = await reader.read()) {
    const lines = (rest + part.value).split("\n");
    rest = lines.pop();
    yield* lines.map((line) => JSON.parse(line));
  }
}

function clock(seconds) {
  return `${Math.floor(seconds / 60)}:${String(Math.floor(seconds % 60)).padStart(2, "0")}`;
}

customElements.define("cast-player", CastPlayer);
