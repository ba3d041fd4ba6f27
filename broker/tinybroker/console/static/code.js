// JSON laid out for reading. It is never parsed, so a long number keeps every digit.

import { h } from "./dom.js";

const TOKEN = /"(?:[^"\\]|\\.)*"?|\{\s*\}|\[\s*\]|[{}[\],:]|[^\s{}[\],:"]+/g;
const MOST_COLOURED = 100_000;
const MOST_INDENTS = 40;

export function prettyJson(text) {
  const tokens = text.match(TOKEN) ?? [];
  let depth = 0;
  const newLine = () => "\n" + "  ".repeat(Math.max(0, Math.min(depth, MOST_INDENTS)));
  const parts = tokens.map((token, index) => {
    if (token === "{" || token === "[") return depth++, token + newLine();
    if (token === "}" || token === "]") return depth--, newLine() + token;
    if (token === ",") return token + newLine();
    if (token === ":") return ": ";
    if (text.length > MOST_COLOURED || /^[{[]/.test(token)) return token;
    const kind = tokens[index + 1] === ":" ? "name" : token[0] === '"' ? "string" : "literal";
    return h(`span.${kind}`, token);
  });
  return h("pre.code", { tabindex: 0 }, text.length > MOST_COLOURED ? parts.join("") : parts);
}

/** `text` is bytes in hex, with spaces between. */
export function hexDump(text) {
  const line = (digits, index) => `${(index * 16).toString(16).padStart(6, "0")}  ${digits.trimEnd()}`;
  return h("pre.code.hex", { tabindex: 0 }, (text.match(/.{1,48}/g) ?? []).map(line).join("\n"));
}

export function plainText(text) {
  return h("pre.code", { tabindex: 0 }, text);
}
