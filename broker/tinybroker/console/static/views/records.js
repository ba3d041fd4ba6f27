// Browsing, searching and following a topic. The server reads in short steps, and this asks for each.

import { call, numberParam, param, remember, sleep } from "../api.js";
import { h, update } from "../dom.js";
import { counted, moment, number } from "../format.js";
import { field, input, numberInput, reveal, select, values } from "../forms.js";
import { badge, button, empty, failure, notice } from "../parts.js";
import { recordRow } from "./record.js";

const PAGE_RECORDS = 50;
const MOST_ROWS = 500;
const MOST_SEARCHED = 1_000_000; // offsets, after which the user has to ask for more
const ORIGINS = [["newest", "Newest"], ["oldest", "Oldest"], ["offset", "An offset"], ["time", "A time"]];

export function recordsTab(signal, topic) {
  const form = filterForm(() => start());
  const status = h(".toolbar.apart.status");
  const notes = h("div");
  const head = h(".record-head", { "aria-hidden": "true" }, ["Partition", "Offset", "Time", "Key", "Value"].map((each) => h("span", each)));
  const rows = h(".records");
  const more = h(".more");
  const element = h(".live", form, status, notes, h(".record-list", head, rows), more);
  let run, query, place;

  function begin() {
    run?.abort();
    run = new AbortController();
    update(notes);
    update(more);
    return AbortSignal.any([signal, run.signal]);
  }

  function start() {
    query = { topic, ...values(form) };
    remember({ ...query, topic: null, from: query.from === "newest" ? null : query.from });
    place = { passed: 0, left: 0 };
    rows.replaceChildren();
    return read();
  }

  const isFiltered = () => Boolean(query.key || query.header || query.text);
  const progress = () => `${number(place.passed)} of ${counted(place.passed + place.left, "offset")}`;

  async function read() {
    const ended = begin();
    const limit = place.passed + MOST_SEARCHED;
    let wanted = PAGE_RECORDS;
    try {
      do {
        const bar = h("progress", { max: place.passed + place.left || 1, value: place.passed, "aria-label": "Progress" });
        update(status, h("span", place.unread ? `Searching: ${progress()}` : "Reading…"), bar, button("Stop", () => (run.abort(), rest()), "small"));
        const step = await call("records", { ...query, unread: place.unread, count: wanted }, ended);
        if (ended.aborted) return;
        place = { ...place, ...step, passed: place.passed + step.passed };
        rows.append(...step.records.map((record) => recordRow(topic, record)));
        while (rows.children.length > MOST_ROWS) rows.firstChild.remove();
        wanted -= step.records.length;
      } while (wanted > 0 && place.left > 0 && place.passed < limit);
      rest();
    } catch (error) {
      if (ended.aborted) return;
      update(status);
      update(notes, failure(error));
      update(more, button("Try again", read));
    }
  }

  function rest() {
    const count = counted(rows.children.length, "record");
    const words = isFiltered() ? `${count} found in ${progress()}` : `${count} shown`;
    update(status, h("span", { role: "status" }, words), place.ends && button("Follow live", follow, "small"));
    const missing = place.unreachable ?? [];
    update(notes, missing.length > 0 && notice("warn", `${counted(missing.length, "partition")} left out`, `No leader answers for ${missing.slice(0, 20).join(", ")}.`));
    if (place.left > 0 || !place.ends) update(more, button(isFiltered() ? "Search on" : "Show more", read));
    else if (rows.children.length) update(more);
    else if (isFiltered()) update(more, empty("No record matches", "The filters match any part of a key, a header's value or a value, in any letter case."));
    else update(more, empty("No records here", query.from === "offset" || query.from === "time" ? "Nothing comes after that point." : "Send one, or follow live to see them arrive."));
  }

  async function follow() {
    if (query.from !== "newest") {
      form.elements.from.value = "newest";
      form.onchange();
      await start();
    }
    const ended = begin();
    let skipped = 0;
    while (!ended.aborted) {
      const words = skipped ? `They come too fast to show all: ${counted(skipped, "offset")} skipped` : "New records appear at the top";
      update(status, h("span", badge("good", "Live"), " ", words), button("Stop following", () => (run.abort(), rest()), "small"));
      const step = await call("records", { ...query, from: "live", ends: place.ends }, ended).catch((error) => error);
      if (ended.aborted) return;
      update(notes, step instanceof Error && failure(step));
      if (!(step instanceof Error)) {
        place.ends = step.ends;
        skipped += step.left;
        rows.prepend(...step.records.map((record) => recordRow(topic, record)));
        if (rows.children.length > MOST_ROWS) place.left = 0; // older ones would follow a gap
        while (rows.children.length > MOST_ROWS) rows.lastChild.remove();
      }
      await sleep(1000, ended);
    }
  }

  element.refresh = start;
  start();
  return element;
}

function filterForm(onSubmit) {
  const text = (label, name, placeholder) => field(label, input(name, { value: param(name), placeholder }));
  const time = numberParam("time_ms") ? moment(numberParam("time_ms")).replace(" ", "T").slice(0, 19) : "";
  const onchange = () => {
    reveal(form.elements.offset, form.elements.from.value === "offset");
    reveal(form.elements.time_ms, form.elements.from.value === "time");
  };
  const form = h(
    "form.toolbar.filters",
    { onchange, onsubmit: (event) => (event.preventDefault(), onSubmit()) },
    field("Start from", select("from", ORIGINS, param("from"))),
    field("Offset", numberInput("offset", { value: numberParam("offset"), required: true })),
    field("Time", input("time_ms", { type: "datetime-local", step: 1, value: time, required: true })),
    field("Partition", numberInput("partition", { value: numberParam("partition"), placeholder: "All" })),
    text("Key", "key", "contains"),
    text("Header", "header", "name or name=value"),
    text("Value", "text", "contains"),
    h("button", "Search"),
  );
  onchange();
  return form;
}
