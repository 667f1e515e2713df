// The twelve steps, as a sequence diagram.

import { h } from "./dom.js";
import { say } from "./words.js";

/** For each step: the lane from which its arrow comes, the one to which it goes, and the one that acts. */
const ARROWS = [[0, 1, 0], [1, 1, 1], [1, 2, 2], [2, 1, 2], [1, 1, 1], [2, 1, 2], [1, 1, 1], [1, 3, 3], [3, 1, 3], [1, 1, 1], [1, 4, 4], [4, 5, 5]];

/**
 * @param {Picture} picture
 * @param {State} state
 * @param {Actions} actions
 */
export function traces(picture, { tracing }, actions) {
  const deployments = picture.private?.objects?.value.deployments ?? [];
  if (deployments.length === 0 && !tracing) return null;
  const choice = (/** @type {Objects["deployments"][0]} */ { namespace, name }) => {
    const target = `${namespace}/deployments/${name}`;
    const isShown = tracing?.target === target;
    return h("button", { "aria-pressed": String(isShown), onclick: () => actions.trace(isShown ? null : target) },
      namespace === "default" ? name : `${namespace}/${name}`);
  };
  const result = tracing?.result;
  return h("section", { id: "trace" },
    h("div.tools", {}, h("h2", {}, say.trace), h("span", {}, say.traceHint), deployments.map(choice),
      tracing && h("button", { onclick: () => actions.trace(null) }, say.close)),
    typeof result === "string" ? h("p.bad", {}, `✕ ${result}`) : result && diagram(result));
}

/** @param {Trace} trace */
function diagram({ steps, afterwards }) {
  const start = Date.parse(steps.find((step) => step.time)?.time ?? "");
  const row = (/** @type {Step} */ step, /** @type {number} */ place) => {
    const [from = 0, to = 0, actor = 0] = ARROWS[step.step - 1] ?? [];
    const way = from === to ? "self" : from < to ? "right" : "left";
    const isNewObject = step.object !== steps[place - 1]?.object;
    const facts = step.time &&
      `+${((Date.parse(step.time) - start) / 1000).toFixed(3)} s · ${step.board} · ${say.revision} ${step.revision}`;
    return h(`li.${step.state}`, { "data-step": step.step },
      h("div.lanes", {},
        h(`div.arrow.${way}.from${Math.min(from, to)}.span${Math.abs(from - to)}`, {},
          h("b.number", {}, String(step.step)), h("b.actor", {}, say.lanes[actor]), " ", h("span", {}, say.steps[step.step - 1]))),
      h("div.facts", {},
        facts && h("time", { datetime: step.time ?? "", title: step.time ?? "" }, facts),
        step.state !== "done" && h("b", {}, `${{ stuck: "✕", unknown: "?", waiting: "…" }[step.state]} ${say.states[step.state]}`),
        h("small", { lang: "en" }, step.reason ?? (isNewObject && step.object))));
  };
  return [
    h("ol.diagram", {}, h("li.heads", { "aria-hidden": "true" }, h("div.lanes", {}, say.lanes.map((lane) => h("b", {}, lane)))), steps.map(row)),
    afterwards && h("p.bad", { lang: "en" }, `! ${afterwards}`),
  ];
}
