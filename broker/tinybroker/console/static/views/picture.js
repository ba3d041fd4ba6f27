// A partition's replicas as bars on one scale of offsets.

import { h } from "../dom.js";
import { counted, number, sentence } from "../format.js";
import { badge } from "../parts.js";

const STATES = { down: "Down", silent: "Not answering", fenced: "Fenced" };
const LEAST_SPAN = 300;

/** All that is wrong with a node, as it was seen and as the supervisor knows. */
export function nodeBadges({ state, faults }) {
  const done = faults.filter((each) => each !== "down").map((each) => sentence(each).slice(0, -1));
  const explained = state !== "fenced" && faults.some((each) => each === "paused" || each === "starting");
  return [state in STATES && !explained && badge("bad", STATES[state]), done.map((each) => badge("warn", each))];
}

export function picture(partition) {
  const scale = scaleOf(partition.replicas.map((each) => each.log).filter(Boolean));
  return [
    h("p.story", story(partition).join(" ")),
    h("ul.replicas", partition.replicas.map((replica) => row(replica, partition, scale))),
    h(".axis", h("span", scale.cut ? `… offset ${number(scale.from)}` : `offset ${number(scale.from)}`), h("span", number(scale.to))),
    h(
      "ul.legend",
      h("li", h("i.segment"), "Committed records, by leader epoch"),
      h("li", h("i.uncommitted"), "Not known to be committed"),
      h("li", h("i.mark"), "High watermark"),
    ),
  ];
}

/** The end of a long log is where all happens, so the scale starts shortly before the replicas part. */
function scaleOf(logs) {
  if (!logs.length) return { from: 0, to: 0, at: () => "0%" };
  const start = Math.min(...logs.map((log) => log.start));
  const to = Math.max(...logs.map((log) => log.end));
  const agreed = Math.min(...logs.map((log) => log.high_watermark));
  const from = Math.max(start, to - Math.max(LEAST_SPAN, 2 * (to - agreed)));
  const at = (offset) => `${(Math.max(0, offset - from) / Math.max(1, to - from)) * 100}%`;
  return { from, to, at, cut: from > start };
}

function row(replica, partition, scale) {
  const { node, log, in_sync } = replica;
  const unheard = replica.state === "down" || replica.state === "silent";
  const leads = node === partition.leader;
  const badges = [
    leads ? badge("lead", "Leader") : in_sync ? badge("good", "In sync") : badge("warn", "Out of sync"),
    !leads && !unheard && log?.leading && badge("warn", "Believes that it leads"),
    nodeBadges(replica),
  ];
  const figures = log
    ? `${unheard ? "last seen: " : ""}end ${number(log.end)} · high watermark ${number(log.high_watermark)}`
    : unheard ? "its log has not been seen" : "it has no log yet";
  return h(
    `li.${unheard ? "unheard" : ""}`,
    { "aria-label": `Replica on node ${node}` },
    h(".caption", h("strong", `Node ${node}`), h(".badges", badges), h("span.figures", figures)),
    h(".bar", log && bar(log, scale)),
  );
}

function bar(log, { from, at }) {
  const between = (first, last) => ({ left: at(first), right: `calc(100% - ${at(last)})` });
  const segments = log.epochs.map(([epoch, start], index) => {
    const [first, last] = [Math.max(start, log.start, from), log.epochs[index + 1]?.[1] ?? log.end];
    const title = `Written in leader epoch ${epoch}: offsets ${number(start)} to ${number(last - 1)}`;
    return last > first && h(`.segment.epoch-${epoch % 4}`, { style: between(first, last), title }, h("span", `epoch ${epoch}`));
  });
  return [
    log.end === log.start && h("span.blank", "no records"),
    h("div", segments),
    h(".uncommitted", { style: between(log.high_watermark, log.end) }),
    log.end > log.start && h(".mark", { style: { left: at(log.high_watermark) } }),
  ];
}

/** What the picture means just now, for a reader who has never seen one. */
function story({ leader, leader_epoch, min_isr, replicas }) {
  if (leader === null) return ["No node leads, so nothing is written or read. It waits for a replica that holds every committed record."];
  const leading = replicas.find((each) => each.node === leader);
  if (leading.state === "down" || leading.state === "silent") {
    return [`Node ${leader} led, but does not answer. Writes fail until the controller gives the lead to a replica that is in sync.`];
  }
  const lines = [`Node ${leader} leads, in epoch ${leader_epoch}.`];
  if (replicas.length === 1) return [...lines, "It has the only copy, so a record is committed as soon as it is written."];
  const inSync = replicas.filter((each) => each.in_sync).length;
  if (inSync < min_isr) lines.push(`Only ${inSync} of the ${min_isr} replicas that it needs is in sync, so nothing new is committed.`);
  else lines.push("Once every replica in sync has a record, it is committed: the high watermark passes it, and consumers see it.");
  for (const { node, log, state, in_sync } of replicas) {
    if (in_sync || !log || !leading.log) continue;
    const behind = leading.log.end - log.end;
    if (state !== "down" && state !== "silent" && log.leading) {
      lines.push(`Node ${node} has not heard of the election. What it takes now cannot be committed, and will be cut off.`);
    } else if (behind > 0) lines.push(`Node ${node} is ${counted(behind, "record")} behind, and must catch up before it can lead.`);
  }
  return lines;
}
