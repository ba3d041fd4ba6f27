// One record: a line, which opens to show all of it.

import { call } from "../api.js";
import { hexDump, plainText, prettyJson } from "../code.js";
import { h } from "../dom.js";
import { bytes, moment, number } from "../format.js";
import { badge, button, failure } from "../parts.js";
import { sendAgain } from "./sending.js";

const FATES = { aborted: ["bad", "Aborted"], pending: ["warn", "Transaction pending"] };
const FORMATS = { json: ["JSON", prettyJson], text: ["Text", plainText], hex: ["Binary, in hex", hexDump] };
const LINE_CHARACTERS = 300;

export function recordRow(topic, record) {
  const { key, value, fate } = record;
  const marks = [
    fate && badge(...FATES[fate]),
    !value && badge("plain", "Tombstone"),
    value?.schema && badge("accent", value.schema.split(",")[0]),
    value?.format === "hex" && badge("plain", "Hex"),
  ];
  const line = (content) => content && (content.bytes ? h("code", content.text.slice(0, LINE_CHARACTERS)) : h("span.muted", "empty"));
  const summary = h(
    "summary",
    h("span.partition", record.partition),
    h("span.offset", number(record.offset)),
    h("span.time", moment(record.time_ms)),
    h("span.key", line(key) ?? h("span.muted", "no key")),
    h("span.content", marks, line(value)),
  );
  const ontoggle = async () => {
    if (row.children.length > 1) return;
    const body = row.appendChild(details(topic, record));
    if (!record.cut) return;
    const whole = call("record", { topic, partition: record.partition, offset: record.offset });
    body.replaceWith(await whole.then((found) => details(topic, found), failure));
  };
  const row = h("details.record", { ontoggle }, summary);
  return row;
}

function details(topic, record) {
  const header = ([name, value]) => [h("dt", h("code", name)), h("dd", value ? h("code", value.text, value.cut && "…") : "no value")];
  const left = record.header_count - record.headers.length;
  return h(
    ".record-body",
    record.key && part("Key", record.key),
    record.value ? part("Value", record.value) : h("p.muted", "A tombstone has no value. In a compacted topic it deletes its key."),
    record.headers.length > 0 && h("div", h("h3", "Headers", left > 0 && h("small", `${left} more are not shown`)), h("dl.headers", record.headers.map(header))),
    h(".actions.changes", button("Send again", () => sendAgain(topic, record), "small")),
  );
}

function part(title, content) {
  const [name, show] = FORMATS[content.format];
  const about = `${content.schema ?? name} · ${bytes(content.bytes)}${content.cut ? " · only its start is shown" : ""}`;
  return h("div", h("h3", title, h("small", about)), content.problem && h("p.muted", content.problem), show(content.text));
}
