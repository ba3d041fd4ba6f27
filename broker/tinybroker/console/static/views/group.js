// One group: its lag, what holds it up, its members, and the reset of its offsets.

import { address, call, param } from "../api.js";
import { h, update } from "../dom.js";
import { clock, duration, number, partitionList, sentence } from "../format.js";
import { ask, field, input, numberInput, reveal, select, topicField, values } from "../forms.js";
import { button, card, chart, empty, heading, link, listed, live, notice, pager, table, tiles } from "../parts.js";
import { GROUP_TYPES, groupState } from "./groups.js";

const MOST_SAMPLES = 900;
const MOST_HISTORIES = 50;
const STALLED_MS = 15_000;
const TARGETS = [["earliest", "The start"], ["latest", "The end"], ["offset", "An offset"], ["time", "A time"]];

// By group: [ms, lag, the sum of its offsets]. The broker keeps no history, so the page does.
const histories = new Map();

const PARTITIONS = [
  ["Topic", (row) => link(address("topic", { name: row.topic }), row.topic), "name"],
  ["Partition", (row) => row.partition, "num"],
  ["Committed", (row) => number(row.committed), "num"],
  ["End", (row) => number(row.end), "num"],
  ["Lag", (row) => h("strong", number(row.lag)), "num"],
  ["Read by", (row) => row.readers.join(", ") || h("span.muted", "nobody")],
];

const MEMBERS = [
  ["Client", (member) => h("strong", member.client_id), "name"],
  ["Assignment", (member) => partitionList(member.assignment) || h("span.muted", "no partitions")],
  ["Host", (member) => h("code", member.host)],
  ["Member id", (member) => h("code", member.id)],
];

export function groupView(signal) {
  const group = param("id");
  let topics = [];
  let type;
  const render = (result) => {
    ({ topics, type } = result);
    return describe(result, record(group, result), shown.refresh);
  };
  const shown = live(signal, "group", () => ({ group, ...listed() }), render, 2000);
  const actions = button("Reset offsets", () => reset({ group, type }, topics, shown.refresh), "changes");
  return [heading(group || "(no name)", { parent: [address("groups"), "Groups"], actions }), shown];
}

function record(group, { lag, progress }) {
  const history = [...(histories.get(group) ?? []).slice(-MOST_SAMPLES), [Date.now(), lag, progress]];
  histories.set(group, history);
  if (histories.size > MOST_HISTORIES) histories.delete(histories.keys().next().value);
  return history;
}

function describe(group, history, refresh) {
  const reasons = [...group.obstacles];
  const moved = history.findLastIndex(([, lag, progress]) => !lag || progress !== group.progress);
  const stillMs = Date.now() - (history[moved + 1]?.[0] ?? Date.now());
  if (!reasons.length && stillMs > STALLED_MS) {
    reasons.push(`Its members have committed nothing for ${duration(stillMs)}, though records wait. They may be slow, or be failing on one record.`);
  }
  const peak = Math.max(...history.map((sample) => sample[1]));
  const columns = PARTITIONS.map(([title, ...rest]) => [group.type === "share" && title === "Committed" ? "Start offset" : title, ...rest]);
  return [
    reasons.length > 0 && notice(group.lag || group.members.length ? "warn" : "plain", "What holds it up", reasons),
    tiles([["State", groupState(group.state)], ["Lag", number(group.lag)], ["Members", number(group.member_count)], ["Protocol", GROUP_TYPES[group.type]]]),
    card(
      "Lag over time",
      h(".tall", chart(history, `Lag since ${clock(history[0][0])}, at most ${peak}`)),
      h(".axis", h("span", clock(history[0][0])), h("span", `highest: ${number(peak)}`), h("span", "now")),
    ),
    card("Partitions", group.total ? [table(columns, group.rows), pager(group, "partition", refresh)] : empty("No partitions", "It has no offsets, and has been assigned nothing.")),
    card("Members", group.members.length ? table(MEMBERS, group.members) : empty("No members", "No consumer is connected, so its offsets can be reset.")),
  ];
}

function reset(group, topics, refresh) {
  const preview = h(".preview", { role: "status" });
  let planned, asked;
  const columns = [
    ["Partition", (row) => row.partition],
    ["Now", (row) => number(row.before), "num"],
    ["New offset", (row) => h("strong", number(row.after)), "num"],
    ["Lag after", (row) => number(row.lag), "num"],
  ];
  const plan = async () => {
    reveal(form.elements.offset, form.elements.to.value === "offset");
    reveal(form.elements.time_ms, form.elements.to.value === "time");
    const given = (asked = values(form));
    planned = null;
    if (!form.checkValidity()) return update(preview, h("p.muted", "Fill in the fields to see a preview."));
    const result = await call("preview_reset", { ...group, ...given }).catch((error) => error);
    if (given !== asked) return;
    if (result instanceof Error) return update(preview, notice("bad", "There is no preview", sentence(result.message)));
    planned = { topic: given.topic, offsets: result.rows.map((row) => [row.partition, row.after]) };
    update(preview, table(columns, result.rows));
  };
  const form = ask({
    title: "Reset offsets",
    body: [
      h("p", "The group's consumers must be stopped. They will read on from the new offsets."),
      h(".toolbar", topicField("Topic", "topic", { value: topics[0], required: true }), field("Partition", numberInput("partition", { placeholder: "All" }))),
      h(
        ".toolbar",
        field("Move to", select("to", TARGETS)),
        field("Offset", numberInput("offset", { required: true })),
        field("Time", input("time_ms", { type: "datetime-local", step: 1, required: true })),
      ),
      preview,
    ],
    confirm: "Reset",
    danger: true,
    act: async () => {
      if (!planned) throw new Error("nothing is reset without a preview");
      await call("reset_offsets", { ...group, ...planned });
      refresh();
      return "The offsets are reset.";
    },
  });
  form.oninput = plan;
  plan();
}
