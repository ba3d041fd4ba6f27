// The pieces that all screens are made of.

import { UNREACHABLE, call, numberParam, param, remember, sleep } from "./api.js";
import { h, svg, update } from "./dom.js";
import { counted, sentence } from "./format.js";

const ICONS = {
  good: "M3.5 8.5l3 3 6-7",
  warn: "M8 2.5l6 11H2zM8 7v2.5M8 11.5v.1",
  bad: "M4 4l8 8M12 4l-8 8",
  plain: "M8 5.5a2.5 2.5 0 100 5 2.5 2.5 0 000-5z",
  lead: "M2.5 12.5h11l.5-7.5-3.5 3L8 3.5 5.5 8 2 5z",
  theme: "M8 2a6 6 0 100 12A6 6 0 008 2zM8 2v12M8 5l3.5-1.5M8 8.5l5.5-2.5M8 12l6-3",
};

/** Each tone has a shape of its own, so that colour is never the only sign. */
export function icon(name) {
  return svg("svg", { class: "icon", viewBox: "0 0 16 16", "aria-hidden": "true" }, svg("path", { d: ICONS[name] }));
}

export function badge(tone, text) {
  return h(`span.badge.${tone}`, tone !== "plain" && tone in ICONS && icon(tone), text);
}

export function notice(tone, title, ...lines) {
  return h(`.notice.${tone}`, icon(tone), h("div", h("strong", title), lines.flat().map((line) => h("p", line))));
}

export function empty(title, ...hint) {
  return h(".empty", h("strong", title), h("p", hint));
}

export function failure(error) {
  if (error.code?.endsWith("AUTHORIZATION_FAILED")) {
    return notice("warn", "You are not allowed to see this", sentence(error.message));
  }
  return notice("bad", "This could not be loaded", sentence(error.message));
}

export function button(label, onclick, kind = "", attributes = {}) {
  return h(`button.${kind}`, { type: "button", onclick, ...attributes }, label);
}

export function link(href, ...children) {
  return h("a", { href }, children);
}

/** `parent` is the address and the name of the list that this page belongs to. */
export function heading(title, { parent, actions } = {}) {
  document.title = `${title} · tinybroker`;
  const names = h("div", parent && h("a.parent", { href: parent[0] }, parent[1]), h("h1", title));
  return h(".heading", names, actions && h(".actions", actions));
}

export function card(title, ...children) {
  return h("section.card", { "aria-label": title }, h("h2", title), children);
}

export function tiles(entries) {
  const tile = ([label, value, extra]) => h(".tile", h("dt", label), h("dd", h("span.value", value), extra));
  return h("dl.tiles", entries.map(tile));
}

/** Each entry is a label, an address, and whether it is the current one. */
export function tabs(entries) {
  const tab = ([label, href, current]) => h("a", { href, "aria-current": current && "page" }, label);
  return h("nav.tabs", { "aria-label": "Sections" }, entries.map(tab));
}

/** A column is a title, a function from a row to its cell, and perhaps a class, such as "num". */
export function table(columns, rows) {
  const head = columns.map(([title, , kind = ""]) => h(`th.${kind}`, { scope: "col" }, title));
  const cells = (row) => columns.map(([title, cell, kind = ""]) => h(`td.${kind}`, { "data-label": title }, h("div", cell(row))));
  return h("table", h("thead", h("tr", head)), h("tbody", rows.map((row) => h("tr", cells(row)))));
}

export function pager({ page, pages, total }, noun, refresh) {
  const turn = (label, to) => {
    const onclick = () => (remember({ page: to }), refresh());
    return button(label, onclick, "small", { disabled: to < 1 || to > pages });
  };
  const turns = pages > 1 && [h("span", `Page ${page} of ${pages}`), turn("Previous", page - 1), turn("Next", page + 1)];
  return h(".pager", h("span", counted(total, noun)), turns);
}

export function searchBox(label, refresh) {
  let timer;
  const oninput = (event) => {
    remember({ search: event.target.value, page: null });
    clearTimeout(timer);
    timer = setTimeout(refresh, 150);
  };
  return h("input.search", { type: "search", "aria-label": label, placeholder: label, value: param("search"), oninput });
}

/** The arguments of a call for a list. */
export function listed() {
  return { search: param("search"), page: numberParam("page") || 1 };
}

/**
 * An element that shows the result of a call, and repeats it until `signal` ends the view.
 * `refresh()` asks at once. While the server is gone, the last result stays.
 */
export function live(signal, name, given, render, everyMs) {
  const element = h(".live", h("p.loading", "Loading…"));
  let round, shown;
  element.refresh = async () => {
    round?.abort();
    round = new AbortController();
    const ended = AbortSignal.any([signal, round.signal]);
    while (!ended.aborted) {
      const outcome = await call(name, given(), ended).catch((error) => error);
      if (ended.aborted) return;
      if (!(outcome instanceof Error)) update(element, render((shown = outcome)));
      else if (!(shown && outcome.code === UNREACHABLE)) update(element, failure(outcome));
      if (!everyMs && !(outcome instanceof Error)) return;
      await sleep(everyMs ?? 5000, ended);
      while (document.hidden && !ended.aborted) await sleep(500, ended);
    }
  };
  element.refresh();
  return element;
}

let toastTimer;

export function toast(tone, text) {
  const element = document.getElementById("toast");
  element.replaceChildren(notice(tone, text));
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => element.replaceChildren(), tone === "bad" ? 12_000 : 4000);
}

/** A line over time, from zero up. `points` are [ms, value]. */
export function chart(points, label) {
  const [first, last] = [points[0]?.[0], points.at(-1)?.[0]];
  const top = Math.max(1, ...points.map((point) => point[1])) * 1.1;
  const place = ([ms, value]) => `${((ms - first) / (last - first)) * 100},${99 - (value / top) * 98}`;
  const level = 99 - ((points[0]?.[1] ?? 0) / top) * 98;
  const line = last > first ? points.map(place).join(" ") : `0,${level} 100,${level}`;
  return svg(
    "svg",
    { class: "chart", viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-label": label },
    svg("polygon", { points: `0,100 ${line} 100,100` }),
    svg("polyline", { points: line }),
  );
}
