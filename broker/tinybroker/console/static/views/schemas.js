// The registry's subjects, and one subject: a version, two compared, or a draft.

import { address, call, numberParam, param, remember } from "../api.js";
import { plainText, prettyJson } from "../code.js";
import { h, update } from "../dom.js";
import { counted, sentence } from "../format.js";
import { field, select, textArea, values } from "../forms.js";
import { badge, empty, failure, heading, link, listed, live, notice, pager, searchBox, table, tabs, tiles } from "../parts.js";

const TYPES = { AVRO: "Avro", PROTOBUF: "Protobuf", JSON: "JSON Schema" };
const TABS = { "": ["Versions", versionsTab], compare: ["Compare", compareTab], draft: ["Check a draft", draftTab] };

const COLUMNS = [
  ["Subject", (row) => link(address("subject", { name: row.subject }), row.subject), "name"],
  ["Format", (row) => badge("accent", TYPES[row.type])],
  ["Latest version", (row) => row.version, "num"],
  ["Schema id", (row) => row.id, "num"],
];

export function schemasView(signal) {
  const render = (result) => {
    if (result.total) return [table(COLUMNS, result.rows), pager(result, "subject", list.refresh)];
    if (param("search")) return empty("No subject matches", "Try a shorter part of the name.");
    return empty("No schemas to show", "Give a serializer any node's address as its registry, and what it registers shows here.");
  };
  const list = live(signal, "subjects", listed, render, 10_000);
  return [heading("Schemas"), h(".card", h(".toolbar", searchBox("Search subjects", list.refresh)), list)];
}

export function subjectView(signal) {
  const subject = param("name");
  const tab = Object.hasOwn(TABS, param("tab")) ? param("tab") : "";
  const body = h(".view", h("p.loading", "Loading…"));
  const show = (latest) => [
    tiles([["Format", TYPES[latest.type]], ["Versions", latest.versions.length], ["Latest id", latest.id], ["Compatibility", h("span.word", latest.compatibility)]]),
    tabs(Object.entries(TABS).map(([key, [label]]) => [label, address("subject", { name: subject, tab: key }), key === tab])),
    h(".card", TABS[tab][1](signal, subject, latest)),
  ];
  call("subject", { subject }, signal).then(
    (latest) => body.replaceChildren(...show(latest)),
    (error) => body.replaceChildren(failure(error)),
  );
  return [heading(subject, { parent: [address("schemas"), "Schemas"] }), body];
}

function versionField(label, name, versions, chosen, refresh) {
  const onchange = (event) => (remember({ [name]: event.target.value }), refresh());
  return field(label, select(name, versions.map((each) => [each, `Version ${each}`]), chosen, { onchange }));
}

function versionsTab(signal, subject, latest) {
  const given = () => ({ subject, version: numberParam("version") ?? latest.version });
  const reference = (each) => [" ", link(address("subject", { name: each.subject, version: each.version }), each.name)];
  const render = ({ id, type, text, references }) => [
    h("p.muted", `Schema id ${id}.`, references.length > 0 && [" It refers to", references.map(reference), "."]),
    type === "PROTOBUF" ? plainText(text) : prettyJson(text),
  ];
  const shown = live(signal, "subject", given, render);
  return [h(".toolbar", versionField("Version", "version", latest.versions, given().version, shown.refresh)), shown];
}

function compareTab(signal, subject, { versions }) {
  if (versions.length < 2) return empty("There is only one version", "Once there are two, their difference shows here.");
  const given = () => ({ subject, from: numberParam("from") ?? versions.at(-2), to: numberParam("to") ?? versions.at(-1) });
  const render = ({ lines }) => {
    const count = (sign) => lines.filter((line) => line[0] === sign).length;
    return [
      h("p.muted", `${counted(count("+"), "line")} added, ${count("-")} removed.`),
      h("pre.code.difference", { tabindex: 0 }, lines.map(([sign, line]) => h({ "+": "ins", "-": "del" }[sign] ?? "span", `${sign} ${line}`))),
    ];
  };
  const shown = live(signal, "difference", given, render);
  const side = (label, name) => versionField(label, name, versions, given()[name], shown.refresh);
  return [h(".toolbar", side("From", "from"), side("To", "to")), shown];
}

function draftTab(signal, subject, latest) {
  const verdict = h("div", { role: "status" });
  const onsubmit = async (event) => {
    event.preventDefault();
    update(verdict, h("p.muted", "Checking…"));
    try {
      const { valid, reasons } = await call("check_draft", { subject, type: latest.type, ...values(form) }, signal);
      if (!reasons.length) update(verdict, notice("good", "Compatible", `The registry would take it under ${latest.compatibility}.`));
      else update(verdict, notice("bad", valid ? `Not compatible under ${latest.compatibility}` : "Not a valid schema", reasons));
    } catch (error) {
      update(verdict, notice("bad", "It could not be checked", sentence(error.message)));
    }
  };
  const draft = field("Draft", textArea("text", { rows: 16, required: true }, latest.text), "It starts as the latest version. Nothing is registered.");
  const form = h("form.live", { onsubmit, oninput: () => update(verdict) }, draft, h(".actions", h("button.primary", "Check")), verdict);
  return form;
}
