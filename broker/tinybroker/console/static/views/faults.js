// The Faults screen, which only the supervisor serves.

import { call } from "../api.js";
import { h } from "../dom.js";
import { duration, number, sentence } from "../format.js";
import { ask, field, numberInput, select } from "../forms.js";
import { badge, button, card, empty, heading, live, toast } from "../parts.js";
import { replication } from "./replication.js";

// The faults that cannot be undone in full, and so ask first.
const WARNINGS = {
  kill: "It ends as with kill -9. What it wrote stays on its disk.",
  wipe: "It is killed, and all its data is deleted. What no other node holds is lost for good.",
};

export function faultsView(signal) {
  const holder = h(".view");
  call("pulse", {}, signal).then(
    ({ faults }) => holder.append(...(faults ? screen(signal) : elsewhere())),
    () => signal.aborted || holder.append(...screen(signal)),
  );
  return holder;
}

function elsewhere() {
  const hint = "A killed node could not start itself again. Open the console's URL that serve --nodes prints, or cluster.console_url.";
  return [heading("Faults"), h(".card", empty("Faults are on the supervisor's console", hint))];
}

function screen(signal) {
  const pictured = replication(signal);
  const send = async (name, given) => {
    const result = await call(name, given);
    panel.refresh();
    return result;
  };
  const attempt = (name, given) => send(name, given).catch((error) => toast("bad", sentence(error.message)));
  const startDemo = async (acks) => {
    const result = await attempt("demo", { acks });
    if (result) pictured.choose(result.demo.topic);
  };
  const render = ({ nodes, demo, skipped_ms }) => [
    h(".fault-nodes", nodes.map((node) => nodeCard(node, send, attempt))),
    demoCard(demo, startDemo, () => attempt("demo", { acks: "stop" })),
    skipped_ms > 0 && h("p.muted", `The clock has been advanced by ${duration(skipped_ms)} in all.`),
  ];
  const panel = live(signal, "faults", () => ({}), render, 1000);
  const actions = [
    button("Advance the clock", () => advance(send), "changes"),
    button("Heal everything", () => attempt("heal"), "primary.changes"),
  ];
  return [heading("Faults", { actions }), panel, pictured];
}

function nodeCard({ id, problems }, send, attempt) {
  const has = (problem) => problems.includes(problem);
  const control = (label, action, disabled = false) => {
    const given = { node: id, action };
    const confirm = () =>
      ask({ title: `${label} node ${id}?`, body: h("p", WARNINGS[action]), confirm: label, danger: true, act: async () => void (await send("break_node", given)) });
    const onclick = action in WARNINGS ? confirm : () => attempt("break_node", given);
    return button(label, onclick, action in WARNINGS ? "small.risky" : "small", { disabled });
  };
  const states = problems.map((each) => badge(each === "down" ? "bad" : "warn", sentence(each).slice(0, -1)));
  return h(
    "section.card",
    { "aria-label": `Node ${id}` },
    h(".caption", h("h2", `Node ${id}`), h(".badges", states.length ? states : badge("good", "Running"))),
    h(
      ".actions.changes",
      has("down") ? control("Start", "restart") : control("Kill", "kill"),
      has("paused") ? control("Resume", "resume") : control("Pause", "pause", has("down")),
      has("isolated") ? control("Reconnect", "reconnect") : control("Isolate", "isolate"),
      has("out of disk space") ? control("Free disk", "free_disk") : control("Fill disk", "fill_disk"),
      control("Wipe", "wipe"),
    ),
  );
}

function demoCard(demo, start, stop) {
  const running = demo?.running;
  const words = running
    ? `Writing to ${demo.topic} with acks=${demo.acks}: ${number(demo.acknowledged)} acknowledged, ${number(demo.failed)} failed.`
    : "Ten records a second to one partition. Start it and kill the leader. Or use acks=1, isolate the leader, and heal.";
  const state = running && (demo.failure ? badge("bad", "Writes fail") : badge("good", "Writing"));
  const actions = running
    ? button("Stop the load", stop, "small")
    : [button("Start with acks=all", () => start("all"), "small"), button("Start with acks=1", () => start("1"), "small")];
  return h(
    "section.card.demo",
    { "aria-label": "Demo load" },
    h("div", h(".caption", h("h2", "Demo load"), state), h("p.muted", words, running && demo.failure && ` ${sentence(demo.failure)}`)),
    h(".actions.changes", actions),
  );
}

function advance(send) {
  const units = [[60, "minutes"], [3600, "hours"], [86_400, "days"]];
  ask({
    title: "Advance the clock?",
    body: [
      h("p", "All that is stored becomes older. Records and offsets that pass their retention are deleted for good."),
      h(".toolbar", field("By", numberInput("amount", { min: 1, value: 1, required: true })), field("Unit", select("unit", units, 86_400))),
    ],
    confirm: "Advance",
    danger: true,
    act: async ({ amount, unit }) => {
      await send("advance", { seconds: amount * unit });
      return `Advanced the clock by ${duration(amount * unit * 1000)}.`;
    },
  });
}
