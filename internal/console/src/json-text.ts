// Works on JSON as text. JSON.parse would round long numbers, reorder keys, drop repeated ones and undo escapes.

const DATA_KEY = '"data":';

function endOfString(text: string, start: number): number {
  for (let quote = text.indexOf('"', start + 1); quote > 0; quote = text.indexOf('"', quote + 1)) {
    let backslashes = 0;
    while (text[quote - 1 - backslashes] === "\\") backslashes++;
    if (backslashes % 2 === 0) return quote + 1;
  }
  return text.length;
}

function endOfToken(text: string, start: number): number {
  if (text[start] === '"') return endOfString(text, start);
  if ("{}[],:".includes(text.charAt(start))) return start + 1;
  let end = start + 1;
  while (end < text.length && !",]}".includes(text.charAt(end))) end++;
  return end;
}

function endOfValue(text: string, start: number): number {
  let depth = 0;
  let end = start;
  do {
    if (text[end] === "{" || text[end] === "[") depth++;
    if (text[end] === "}" || text[end] === "]") depth--;
    end = endOfToken(text, end);
  } while (depth > 0 && end < text.length);
  return end;
}

/**
 * Turns each `data` in a message of the relay into a string that holds its JSON. A plain search finds the keys:
 * inside a string the quote before the colon would be escaped, and the keys of the data itself are passed over.
 */
export function quoteData(message: string): string {
  let quoted = "";
  let done = 0;
  for (let key = message.indexOf(DATA_KEY); key >= 0; key = message.indexOf(DATA_KEY, done)) {
    const start = key + DATA_KEY.length;
    const end = endOfValue(message, start);
    quoted += message.slice(done, start) + JSON.stringify(message.slice(start, end));
    done = end;
  }
  return quoted + message.slice(done);
}

export const parseKeepingData = (message: string) => JSON.parse(quoteData(message));

export type TokenKind = "key" | "string" | "literal" | "layout";

/** Yields the tokens of JSON that has no whitespace between them, as the relay's has not, with indentation added. */
export function* indent(json: string): Generator<[TokenKind, string]> {
  let depth = 0;
  const newline = () => `\n${"  ".repeat(depth)}`;
  for (let start = 0, end = 0; start < json.length; start = end) {
    const isEmpty = json.startsWith("{}", start) || json.startsWith("[]", start);
    end = isEmpty ? start + 2 : endOfToken(json, start);
    const token = json.slice(start, end);
    if (token === "{" || token === "[") {
      depth++;
      yield ["layout", token + newline()];
    } else if (token === "}" || token === "]") {
      depth--;
      yield ["layout", newline() + token];
    } else if (token === "," || token === ":") {
      yield ["layout", token + (token === "," ? newline() : " ")];
    } else if (token[0] === '"') {
      yield [json[end] === ":" ? "key" : "string", token];
    } else {
      yield [isEmpty ? "layout" : "literal", token];
    }
  }
}
