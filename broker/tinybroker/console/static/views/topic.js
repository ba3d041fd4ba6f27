// One topic: its tabs, its partitions and settings, and what can be done to it.

import { address, call, go, param } from "../api.js";
import { h } from "../dom.js";
import { bytes, counted, number } from "../format.js";
import { ask, field, input, numberInput } from "../forms.js";
import { badge, button, heading, link, listed, live, pager, table, tabs } from "../parts.js";
import { recordsTab } from "./records.js";
import { sendRecord } from "./sending.js";

const TABS = { "": ["Records", recordsTab], partitions: ["Partitions", partitionsTab], settings: ["Settings", settingsTab] };

export function topicView(signal) {
  const topic = param("name");
  const tab = Object.hasOwn(TABS, param("tab")) ? param("tab") : "";
  const body = TABS[tab][1](signal, topic);
  const actions = [
    button("Purge", () => purge(topic, body.refresh), "risky.changes"),
    button("Delete", () => remove(topic), "risky.changes"),
    button("Send a record", () => sendRecord(topic, body.refresh), "primary.changes"),
  ];
  return [
    heading(topic, { parent: [address("topics"), "Topics"], actions }),
    tabs(Object.entries(TABS).map(([key, [label]]) => [label, address("topic", { name: topic, tab: key }), key === tab])),
    h(".card", body),
  ];
}

function partitionsTab(signal, topic) {
  const replica = (row) => (node) => {
    if (node === row.leader) return badge("lead", `Node ${node} leads`);
    return row.isr.includes(node) ? badge("good", `Node ${node}`) : badge("warn", `Node ${node} is out of sync`);
  };
  const columns = [
    ["Partition", (row) => link(address("", { topic, partition: row.partition }), `Partition ${row.partition}`), "name"],
    ["Replicas", (row) => h(".badges", row.leader === null && badge("bad", "No leader"), row.replicas.map(replica(row)))],
    ["Leader epoch", (row) => number(row.leader_epoch), "num"],
    ["Start", (row) => number(row.start), "num"],
    ["High watermark", (row) => number(row.end), "num"],
    ["Size", (row) => bytes(row.bytes), "num"],
  ];
  const render = (result) => [
    h(".toolbar.apart", h("p.muted", "Choose a partition to watch its replicas."), button("Add partitions", () => grow(topic, result.total, list.refresh), "changes")),
    table(columns, result.rows),
    pager(result, "partition", list.refresh),
  ];
  const list = live(signal, "partitions", () => ({ topic, ...listed() }), render, 2000);
  return list;
}

function settingsTab(signal, topic) {
  const change = async (name, value) => {
    await call("configure_topic", { topic, name, value });
    list.refresh();
    return value === null ? `${name} follows the broker again.` : `Changed ${name}.`;
  };
  const edit = ({ name, value }) =>
    ask({ title: "Change a setting", body: field(name, input("value", { value })), confirm: "Save", act: (given) => change(name, given.value.trim()) });
  const unset = ({ name }) =>
    ask({ title: `Reset ${name}?`, body: h("p", "The topic will follow the broker's value."), confirm: "Reset", danger: true, act: () => change(name, null) });
  const action = (label, act, row) => button(label, () => act(row), "small", { "aria-label": `${label} ${row.name}` });
  const columns = [
    ["Setting", (row) => h("code", row.name), "name"],
    ["Value", (row) => (row.value ? h("code", row.value) : h("span.muted", "empty"))],
    ["Set by", (row) => (row.own ? badge("accent", "This topic") : h("span.muted", "The broker"))],
    ["Actions", (row) => h(".actions", row.own && action("Reset", unset, row), action("Change", edit, row)), "num.changes"],
  ];
  const list = live(signal, "settings", () => ({ topic }), ({ rows }) => table(columns, rows), 5000);
  return list;
}

function grow(topic, count, refresh) {
  ask({
    title: `Add partitions to ${topic}?`,
    body: [
      h("p", `It has ${counted(count, "partition")}. Keys will map to other partitions than before, and the number can never go down.`),
      field("Partitions in all", numberInput("partitions", { min: count + 1, value: count + 1, required: true })),
    ],
    confirm: "Add",
    act: async ({ partitions }) => {
      await call("grow_topic", { topic, partitions });
      refresh();
      return `${topic} has ${partitions} partitions.`;
    },
  });
}

function purge(topic, refresh) {
  ask({
    title: `Purge ${topic}?`,
    body: h("p", "All its records are deleted for good. The topic and its settings stay, and offsets go on from where they are."),
    confirm: "Purge",
    danger: true,
    act: async () => {
      await call("purge_topic", { topic });
      refresh();
      return `Purged ${topic}.`;
    },
  });
}

function remove(topic) {
  ask({
    title: `Delete ${topic}?`,
    body: h("p", "The topic and all its records are deleted for good."),
    confirm: "Delete",
    danger: true,
    act: async () => {
      await call("delete_topic", { topic });
      go(address("topics"));
      return `Deleted ${topic}.`;
    },
  });
}
