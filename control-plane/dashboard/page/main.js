// Holds the state, and draws the page from it.

import { demo } from "./demo.js";
import { draw, h } from "./dom.js";
import { call, follow } from "./feed.js";
import { abilities, headline } from "./headline.js";
import { health, timeline } from "./story.js";
import { table } from "./table.js";
import { traces } from "./trace.js";
import { leases, views } from "./views.js";
import { language, say } from "./words.js";

/** A feed that has said nothing for this long is not live. */
const STALE_MILLIS = 1200;

/** @type {State} */
const state = { picture: null, silence: 0, refusal: "", complaint: "", drawing: null, tracing: null };
let heardAt = 0;

/** @type {Actions} */
const actions = {
  change(part) {
    Object.assign(state, part);
    render();
  },
  async control(control) {
    actions.change({ complaint: "" });
    try {
      const response = await call("control", { method: "POST", body: JSON.stringify(control) });
      actions.change({ complaint: await response.text() });
    } catch {
      actions.change({ complaint: say.noAnswer });
    }
  },
  async trace(target) {
    const tracing = target ? { target, result: null } : null;
    actions.change({ tracing });
    // It is asked for again and again, so that a stuck object is seen to move on.
    for (let shown = false; tracing && state.tracing === tracing; shown = true) {
      state.tracing.result = await fetchTrace(tracing.target);
      render();
      if (!shown) document.querySelector("#trace")?.scrollIntoView({ block: "nearest" });
      await new Promise((wake) => setTimeout(wake, 1000));
    }
  },
};

/**
 * @param {string} target
 * @returns {Promise<Trace | string>}
 */
async function fetchTrace(target) {
  try {
    const response = await call(`trace/${target}`);
    if (response.headers.get("content-type") !== "application/json") return await response.text();
    const answer = await response.json();
    return response.ok ? answer : answer.message;
  } catch {
    return say.noAnswer;
  }
}

function toggleTheme() {
  const root = document.documentElement;
  root.dataset.theme = root.dataset.theme === "dark" ? "light" : "dark";
}

function followTheme() {
  const dark = matchMedia("(prefers-color-scheme: dark)");
  const apply = () => (document.documentElement.dataset.theme = dark.matches ? "dark" : "light");
  dark.addEventListener("change", apply);
  apply();
}

function footer() {
  const { picture } = state;
  const other = language === "ja" ? { code: "en", name: "English" } : { code: "ja", name: "日本語" };
  return h("footer", {},
    h("span", { id: "source" }, picture && say.servedBy(picture.servedBy)),
    picture && !picture.private && h("span", {}, say.withoutToken),
    h("a", { href: `?lang=${other.code}`, lang: other.code }, other.name),
    h("button", { onclick: toggleTheme }, say.theme),
  );
}

function render() {
  const age = performance.now() - heardAt;
  state.silence = age > STALE_MILLIS ? age : 0;
  const { picture } = state;
  const parts = !picture ? [] : [
    abilities(picture, state),
    table(picture, state, actions),
    h("div.panels", {},
      h("div", {}, views(picture, state), leases(picture, state)),
      timeline(picture, state),
      picture.private && h("div", {}, demo(picture, actions), health(picture, state)),
    ),
    traces(picture, state, actions),
  ];
  const complaint = state.complaint &&
    h("p.complaint", { role: "alert" }, `✕ ${state.complaint} `,
      h("button", { onclick: () => actions.change({ complaint: "" }) }, say.close));
  const page = h(state.silence ? "div.page.frozen" : "div.page", {}, headline(state), parts, footer(), complaint);
  const main = document.querySelector("main");
  if (main) draw(main, [page]);
}

document.documentElement.lang = language;
followTheme();
// A link with a new token, pasted into this tab, changes only the fragment.
addEventListener("hashchange", () => location.reload());
setInterval(() => performance.now() - heardAt > STALE_MILLIS && render(), 250);
render();
follow(
  (picture) => {
    heardAt = performance.now();
    actions.change({ picture, refusal: "" });
  },
  (refusal) => actions.change({ picture: null, refusal }),
);
