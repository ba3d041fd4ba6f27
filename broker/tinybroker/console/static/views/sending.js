// The dialogs that send a record.

import { call } from "../api.js";
import { h } from "../dom.js";
import { ask, field, input, numberInput, reveal, select, textArea, topicField } from "../forms.js";

const FORMATS = [["text", "Text or JSON"], ["schema", "JSON, by the topic's schema"], ["hex", "Hex"], ["tombstone", "Tombstone"]];

const sent = (topic, { partition, offset }) => `Sent to ${topic}: partition ${partition}, offset ${offset}.`;

export function sendRecord(topic, refresh) {
  const onchange = (event) => reveal(form.elements.value, event.target.value !== "tombstone");
  const form = ask({
    title: `Send a record to ${topic}`,
    body: [
      h(".toolbar", field("Key", input("key", { placeholder: "None" })), field("Partition", numberInput("partition", { placeholder: "By the key" }))),
      field("Format", select("format", FORMATS, "text", { onchange })),
      field("Value", textArea("value", { rows: 6 })),
      field("Headers", textArea("headers", { rows: 2 }), "One NAME=VALUE on each line."),
    ],
    confirm: "Send",
    act: async (given) => {
      const place = await call("send", { topic, ...given });
      refresh();
      return sent(topic, place);
    },
  });
}

export function sendAgain(topic, { partition, offset }) {
  ask({
    title: "Send this record again",
    body: [
      h("p", "Its key, value and headers go byte for byte, with a new timestamp."),
      h(".toolbar", topicField("To topic", "to", { required: true }), field("Partition", numberInput("to_partition", { placeholder: "By the key" }))),
    ],
    confirm: "Send",
    act: async ({ to, to_partition }) => sent(to.trim(), await call("send_again", { topic, partition, offset, to: to.trim(), to_partition })),
  });
}
