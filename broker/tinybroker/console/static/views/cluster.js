// The Cluster screen.

import { h } from "../dom.js";
import { bytes, counted, number } from "../format.js";
import { badge, card, chart, heading, live, notice, table, tiles } from "../parts.js";
import { nodeBadges } from "./picture.js";
import { replication } from "./replication.js";

export function clusterView(signal) {
  return [heading("Cluster"), h(".overview", live(signal, "cluster", () => ({}), overview, 1000), replication(signal))];
}

function overview({ health, nodes, rates, topics, partitions }) {
  const [, records, size] = rates.at(-1) ?? [];
  const over = (column, label) => chart(rates.map((each) => [each[0], each[column]]), label);
  return [
    notice(health.tone, health.title, health.lines.join(" ")),
    tiles([
      ["Records written", `${number(records)}/s`, over(1, "Records written, over time")],
      ["Bytes written", `${bytes(size)}/s`, over(2, "Bytes written, over time")],
      ["Topics, with internal ones", number(topics), h("small", counted(partitions, "partition"))],
      ["On disk", bytes(nodes.reduce((sum, node) => sum + node.bytes, 0)), h("small", "all replicas together")],
    ]),
    h(".last", card("Nodes", table(COLUMNS, nodes))),
  ];
}

const COLUMNS = [
  ["Node", (node) => h("strong", `Node ${node.id}`)],
  ["State", (node) => h(".badges", node.state === "up" && !node.faults.length ? badge("good", "Up") : nodeBadges(node))],
  ["Quorum", (node) => (node.controller ? badge("lead", "Controller") : node.voter ? "Voter" : "Observer")],
  ["Address", (node) => h("code", node.address)],
  ["Leads", (node) => number(node.leads), "num"],
  ["Replicas", (node) => number(node.holds), "num"],
  ["Records/s", (node) => number(node.rates?.[0]), "num"],
  ["On disk", (node) => bytes(node.bytes), "num"],
];
