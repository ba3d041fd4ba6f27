// The lists of groups and of open transactions.

import { address, param } from "../api.js";
import { h } from "../dom.js";
import { duration, number, partitionList, spaced } from "../format.js";
import { badge, empty, heading, link, listed, live, pager, searchBox, table, tabs } from "../parts.js";

export const GROUP_TYPES = { classic: "Classic", consumer: "Consumer", share: "Share" };

export function groupState(state) {
  return badge({ Stable: "good", Empty: "plain", Dead: "plain" }[state] ?? "warn", spaced(state));
}

function screen(signal, view, noun, columns, nothing) {
  const render = (result) => {
    if (result.total) return [table(columns, result.rows), pager(result, noun, list.refresh)];
    return param("search") ? empty(`No ${noun} matches`, "Try a shorter part of the name.") : nothing();
  };
  const list = live(signal, view, listed, render, 5000);
  return [
    heading("Groups"),
    tabs([["Groups", address("groups"), view === "groups"], ["Open transactions", address("transactions"), view === "transactions"]]),
    h(".card", h(".toolbar", searchBox(`Search ${noun}s`, list.refresh)), list),
  ];
}

export function groupsView(signal) {
  const others = (group) => group.topic_count - group.topics.length;
  const columns = [
    ["Group", (group) => link(address("group", { id: group.id }), group.id || "(no name)"), "name"],
    ["State", (group) => groupState(group.state)],
    ["Protocol", (group) => GROUP_TYPES[group.type] ?? group.type],
    ["Topics", (group) => (group.topics.join(", ") || "–") + (others(group) ? ` and ${others(group)} more` : "")],
    ["Offsets behind", (group) => number(group.lag), "num"],
  ];
  const hint = "A group shows here once a consumer joins it or commits. You see only those that you may describe.";
  return screen(signal, "groups", "group", columns, () => empty("No groups to show", hint));
}

export function transactionsView(signal) {
  const columns = [
    ["Transactional id", (each) => h("strong", each.id), "name"],
    ["State", (each) => badge("warn", spaced(each.state))],
    ["Holds up", (each) => partitionList(each.partitions)],
    ["Producer", (each) => each.producer_id, "num"],
    ["Open for", (each) => duration(each.age_ms), "num"],
    ["Aborted after", (each) => duration(each.timeout_ms), "num"],
  ];
  const hint = "While one is open, read_committed consumers of its partitions wait at its first record.";
  return screen(signal, "transactions", "transaction", columns, () => empty("No transaction is open", hint));
}
