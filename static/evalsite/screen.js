// Shows the parts of a log that the browser has loaded, in order, with a mark wherever bytes are left out.
// Parts are small blocks that the browser lays out only when they are in sight.

import { AnsiWriter, PLAIN } from "./ansi.js";

const BLOCK_BYTES = 32 << 10;
const LONGEST_LINE_BYTES = 128 << 10;
export const NEWLINE = 10;

class Block {
  chunks = [];
  element = document.createElement("pre");

  constructor(start, style) {
    this.start = this.end = start;
    this.firstStyle = style;
    this.writer = new AnsiWriter(this.element, style);
  }

  write(bytes) {
    this.chunks.push(bytes);
    this.end += bytes.length;
    this.writer.write(bytes);
    this.element.style.setProperty("--lines", this.writer.lineCount + 1);
  }

  // Returns how many of these bytes fit. A block ends at the end of a line, unless that line is very long.
  room(bytes) {
    const size = this.end - this.start;
    if (size >= BLOCK_BYTES && this.chunks.at(-1).at(-1) === NEWLINE) return 0;
    const lineEnd = bytes.indexOf(NEWLINE, Math.max(0, BLOCK_BYTES - size - 1)) + 1 || bytes.length;
    return Math.min(lineEnd, characterStart(bytes, Math.max(0, LONGEST_LINE_BYTES - size)));
  }
}

export class Screen {
  #blocks = [];
  #marks = new Map();

  constructor(element, makeMark) {
    this.element = element;
    this.makeMark = makeMark;
  }

  // Takes the bytes that it does not hold yet, so parts may overlap and come in any order.
  write(start, bytes) {
    let position = start;
    const end = start + bytes.length;
    while (position < end) {
      const index = this.#blocks.findLastIndex((block) => block.start <= position);
      let block = this.#blocks[index];
      if (block && block.end > position) {
        position = block.end;
        continue;
      }
      const free = bytes.subarray(position - start, Math.min(end, this.#blocks[index + 1]?.start ?? end) - start);
      const continues = block?.end === position;
      if (!continues || !block.room(free))
        block = this.#insert(index + 1, position, continues ? block.writer.style : PLAIN);
      const taken = free.subarray(0, block.room(free));
      block.write(taken);
      position += taken.length;
    }
    this.#markGaps();
  }

  end() {
    this.#blocks.at(-1)?.writer.end();
  }

  holds(offset) {
    return this.#blocks.some((block) => block.start <= offset && offset < block.end);
  }

  // Returns the element whose first line starts at this offset.
  elementAt(offset) {
    const index = this.#blocks.findLastIndex((block) => block.start <= offset);
    const whole = this.#blocks[index];
    if (!whole || whole.start === offset || offset >= whole.end) return whole?.element;
    const bytes = new Uint8Array(whole.end - whole.start);
    let filled = 0;
    for (const chunk of whole.chunks) {
      bytes.set(chunk, filled);
      filled += chunk.length;
    }
    this.#blocks.splice(index, 1)[0].element.remove();
    const before = this.#insert(index, whole.start, whole.firstStyle);
    before.write(bytes.subarray(0, offset - whole.start));
    const after = this.#insert(index + 1, offset, before.writer.style);
    after.write(bytes.subarray(offset - whole.start));
    this.#markGaps();
    return after.element;
  }

  dropOldest(keptBytes) {
    let held = this.#blocks.reduce((sum, block) => sum + block.end - block.start, 0);
    while (held > keptBytes) {
      const block = this.#blocks.shift();
      block.element.remove();
      held -= block.end - block.start;
    }
    this.#markGaps();
  }

  #insert(index, start, style) {
    const block = new Block(start, style);
    this.element.insertBefore(block.element, this.#blocks[index]?.element ?? null);
    this.#blocks.splice(index, 0, block);
    return block;
  }

  #markGaps() {
    const marks = new Map();
    let reached = 0;
    for (const block of this.#blocks) {
      if (block.start > reached) {
        const gap = `${reached}-${block.start}`;
        const mark = this.#marks.get(gap) ?? this.makeMark(reached, block.start);
        if (mark.nextSibling !== block.element) block.element.before(mark);
        marks.set(gap, mark);
      }
      reached = block.end;
    }
    for (const [gap, mark] of this.#marks) if (!marks.has(gap)) mark.remove();
    this.#marks = marks;
  }
}

// Bytes cut from the middle of a log are shown from their first whole line, or else from their first whole character.
export function cleanStart(bytes) {
  const lineStart = bytes.indexOf(NEWLINE) + 1;
  return lineStart && lineStart < bytes.length ? lineStart : characterStart(bytes, 0);
}

function characterStart(bytes, from) {
  let index = from;
  while (index < from + 3 && (bytes[index] & 0xc0) === 0x80) index += 1;
  return index;
}
