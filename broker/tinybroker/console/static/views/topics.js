// The list of topics.

import { address, call, go, param, remember } from "../api.js";
import { h } from "../dom.js";
import { bytes, number } from "../format.js";
import { ask, checkbox, field, input, numberInput, textArea } from "../forms.js";
import { badge, button, empty, heading, link, listed, live, pager, searchBox, table } from "../parts.js";

const COLUMNS = [
  ["Name", (topic) => [link(address("topic", { name: topic.name }), topic.name), " ", topic.internal && badge("plain", "Internal")], "name"],
  ["State", state],
  ["Partitions", (topic) => number(topic.partitions), "num"],
  ["Replicas", (topic) => number(topic.replicas), "num"],
  ["Offsets", (topic) => number(topic.offsets), "num"],
  ["Size", (topic) => bytes(topic.bytes), "num"],
];

export function topicsView(signal) {
  const given = () => ({ ...listed(), internal: Boolean(param("internal")), sort: param("sort") });
  const render = (result) => (result.total ? [table(COLUMNS, result.rows), pager(result, "topic", list.refresh)] : nothing());
  const list = live(signal, "topics", given, render, 10_000);
  const option = (label, name, value) => {
    const onchange = (event) => (remember({ [name]: event.target.checked ? value : null, page: null }), list.refresh());
    return checkbox(label, { checked: param(name) === value, onchange });
  };
  const toolbar = h(".toolbar", searchBox("Search topics", list.refresh), option("Largest first", "sort", "size"), option("Internal topics", "internal", "yes"));
  return [heading("Topics", { actions: button("Create a topic", create, "primary.changes") }), h(".card", toolbar, list)];
}

function state({ leaderless, short }) {
  if (leaderless) return badge("bad", `${leaderless} without a leader`);
  return short ? badge("warn", `${short} short of a replica`) : badge("good", "In sync");
}

function nothing() {
  if (param("search")) return empty("No topic matches", "Try a shorter part of the name.");
  return empty("No topics to show", "Create one here, or just produce to one. You see only those that you may describe.");
}

function create() {
  const count = (name) => numberInput(name, { min: 1, placeholder: "Default" });
  ask({
    title: "Create a topic",
    body: [
      field("Name", input("topic", { required: true })),
      h(".toolbar", field("Partitions", count("partitions")), field("Replicas", count("replicas"))),
      field("Settings", textArea("settings", { placeholder: "cleanup.policy=compact" }), "One NAME=VALUE on each line."),
    ],
    confirm: "Create",
    act: async (given) => {
      const topic = given.topic.trim();
      await call("create_topic", { ...given, topic });
      go(address("topic", { name: topic }));
      return `Created ${topic}.`;
    },
  });
}
