// The frame of the page: which view shows, the theme, and whether the server still answers.

import { UNREACHABLE, call, go, sleep } from "./api.js";
import { h, update } from "./dom.js";
import { clock, sentence } from "./format.js";
import { badge, icon, notice } from "./parts.js";
import { clusterView } from "./views/cluster.js";
import { faultsView } from "./views/faults.js";
import { groupView } from "./views/group.js";
import { groupsView, transactionsView } from "./views/groups.js";
import { schemasView, subjectView } from "./views/schemas.js";
import { topicView } from "./views/topic.js";
import { topicsView } from "./views/topics.js";

// By the last part of the path: the view, and its place in the navigation.
const VIEWS = {
  "": [clusterView, "./"],
  topics: [topicsView, "topics"],
  topic: [topicView, "topics"],
  groups: [groupsView, "groups"],
  group: [groupView, "groups"],
  transactions: [transactionsView, "groups"],
  schemas: [schemasView, "schemas"],
  subject: [subjectView, "schemas"],
  faults: [faultsView, "faults"],
};

const main = document.querySelector("main");
let current;

/** A view is a function from a signal, which ends it, to its elements. */
function show() {
  current?.abort();
  current = new AbortController();
  document.querySelector("dialog")?.close();
  const [view, section] = VIEWS[location.pathname.split("/").pop()];
  for (const each of document.querySelectorAll(".top nav a")) {
    each.ariaCurrent = each.getAttribute("href") === section ? "page" : null;
  }
  main.replaceChildren(h(".view", view(current.signal)));
}

async function keepPulse() {
  let heardMs = null;
  for (;;) {
    const connection = document.getElementById("connection");
    const standing = document.getElementById("standing");
    try {
      const { health, user, faults } = await call("pulse");
      heardMs = Date.now();
      document.querySelector('.top a[href="faults"]').hidden = !faults;
      update(connection);
      update(
        standing,
        user && h("span.user", user.replace(/^User:/, "")),
        document.body.classList.contains("read-only") && badge("plain", "Read-only"),
        health && badge(health.tone, health.title),
      );
    } catch (error) {
      const gone = error.code === UNREACHABLE;
      const since = heardMs ? `What you see is from ${clock(heardMs)}. ` : "";
      const advice = gone ? "This page keeps trying. Any other node serves the console too." : sentence(error.message);
      update(connection, notice("bad", gone ? `${location.host} does not answer` : "The console is refused", since + advice));
      update(standing, badge("bad", "No connection"));
    }
    await sleep(1000);
  }
}

function setTheme(theme) {
  if (theme) document.documentElement.dataset.theme = localStorage.theme = theme;
}

const themeButton = document.getElementById("theme");
themeButton.append(icon("theme"));
themeButton.onclick = () => {
  const preferred = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  setTheme((localStorage.theme ?? preferred) === "dark" ? "light" : "dark");
};

document.addEventListener("click", (event) => {
  const target = event.target.closest("a[href]");
  if (!target || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  event.preventDefault();
  if (target.matches(".skip")) main.focus();
  else go(target.href);
});

addEventListener("popstate", () => {
  show();
  main.focus({ preventScroll: true });
  scrollTo(0, 0);
});

setTheme(localStorage.theme);
show();
keepPulse();
