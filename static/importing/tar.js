// A folder travels as one tar, which keeps its paths. The Blob only refers to the files, so it takes no memory.

const BLOCK = 512;
const encoder = new TextEncoder();

export function tar(entries) {
  const parts = [];
  for (const { path, file } of entries) {
    const name = paxRecord("path", path);
    parts.push(header("x", name.length), name, padding(name.length), header("0", file.size), file, padding(file.size));
  }
  return new Blob([...parts, new Uint8Array(2 * BLOCK)]);
}

// "<length> <key>=<value>\n", where the length counts its own digits.
function paxRecord(key, value) {
  const rest = ` ${key}=${value}\n`;
  const bytes = encoder.encode(rest).length;
  return encoder.encode(`${bytes + String(bytes + String(bytes).length).length}${rest}`);
}

function header(type, size) {
  const block = new Uint8Array(BLOCK);
  const put = (offset, text) => block.set(encoder.encode(text), offset);
  put(0, "file");
  put(100, "0000644");
  put(124, size.toString(8).padStart(12, "0"));
  put(148, " ".repeat(8));
  put(156, type);
  put(257, "ustar\u000000");
  put(
    148,
    `${block
      .reduce((sum, byte) => sum + byte)
      .toString(8)
      .padStart(6, "0")}\0`,
  );
  return block;
}

function padding(size) {
  return new Uint8Array((BLOCK - (size % BLOCK)) % BLOCK);
}
