// One partition's picture beside the timeline. The Cluster and the Faults screens both have it.

import { address, numberParam, param, remember } from "../api.js";
import { h, update } from "../dom.js";
import { clock, counted } from "../format.js";
import { field, numberInput, topicField } from "../forms.js";
import { card, empty, icon, link, live } from "../parts.js";
import { picture } from "./picture.js";

/** The element has `choose(topic)`, which pictures that topic's first partition. */
export function replication(signal) {
  const onchange = () => {
    const { topic, partition } = chooser.elements;
    element.choose(topic.value.trim(), topic.value.trim() === param("topic") ? partition.value : 0);
  };
  const chooser = h(
    "form.toolbar",
    { onchange, onsubmit: (event) => event.preventDefault() },
    topicField("Topic", "topic", { value: param("topic") }),
    field("Partition", numberInput("partition", { value: numberParam("partition") ?? 0 })),
  );
  const events = h(".events", { role: "log", tabindex: 0, "aria-label": "Events, newest first" });
  const render = (result) => {
    if (result.topic && !param("topic") && !chooser.contains(document.activeElement)) {
      remember({ topic: (chooser.elements.topic.value = result.topic) });
    }
    chooser.elements.partition.max = Math.max(0, result.partitions - 1);
    showEvents(events, result);
    return result.picture ? picture(result.picture) : nothingToPicture(result);
  };
  const given = () => ({ topic: param("topic"), partition: numberParam("partition") });
  const shown = live(signal, "replication", given, render, 1000);
  const element = h(".replication", card("Replication", chooser, shown), card("Timeline", events));
  element.choose = (topic, partition = 0) => {
    remember({ topic, partition: Number(partition) || null });
    chooser.elements.topic.value = topic;
    chooser.elements.partition.value = partition;
    shown.refresh();
  };
  return element;
}

function nothingToPicture({ topic, partition, partitions }) {
  if (!topic) return empty("No topics yet", link(address("topics"), "Create one"), ", and its replicas show here.");
  if (!partitions) return empty(`There is no topic ${topic}`, "Choose another above.");
  return empty(`${topic} has no partition ${partition}`, `It has ${counted(partitions, "partition")}, from 0 on.`);
}

function showEvents(element, { events, since_ms }) {
  const item = (event) =>
    h(
      `li.${event.tone}`,
      { "data-elsewhere": event.elsewhere },
      icon(event.tone),
      h("div", h("small", `${clock(event.time_ms)} · ${event.kind}`), h("p", event.text)),
    );
  const hint = `Elections, changes of the in-sync replicas, truncations and rebalances show here as they happen.`;
  update(element, events.length ? h("ol", events.map(item)) : empty(`Nothing has happened since ${clock(since_ms)}`, hint));
}
