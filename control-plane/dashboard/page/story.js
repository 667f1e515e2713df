// The last failure, the operators and the alerts.

import { h } from "./dom.js";
import { age, say, staleness } from "./words.js";

/**
 * @param {Picture} picture
 * @param {State} state
 */
export function timeline({ timeline }, { silence }) {
  const line = (/** @type {Entry} */ { what, board, detail, millis }) =>
    h("li", { "data-what": what },
      h("time", {}, `${(millis / 1000).toFixed(2)} s`),
      h("span", {}, say.moments[what]?.(board, say.leaseNames[detail] ?? detail) ?? what));
  return h("section", { id: "timeline" },
    h("h2", {}, say.timeline, timeline && h("small", {}, age(timeline.agoMillis + silence))),
    timeline ? h("ol", {}, timeline.entries.map(line)) : h("p", {}, say.noFailure));
}

/**
 * @param {Picture} picture
 * @param {State} state
 */
export function health(picture, state) {
  const objects = picture.private?.objects;
  if (!objects) return null;
  const [{ operators, alerts }, stale] = [objects.value, staleness(objects, state)];
  const chip = (/** @type {Objects["operators"][0]} */ { name, available, degraded, progressing }) => {
    const [style, sign, word] = !available ? ["no", "✕", say.conditions.unavailable]
      : degraded ? ["waiting", "!", say.conditions.degraded]
        : progressing ? ["waiting", "…", say.conditions.progressing] : ["yes", "✓", ""];
    return h(`li.${style}`, {}, `${sign} ${name} `, word && h("b", {}, word));
  };
  return h("section", { id: "health" },
    h("h2", {}, say.health, stale && h("b.age", {}, stale)),
    h(stale ? "ul.operators.old" : "ul.operators", {}, operators.map(chip)),
    h("ul.alerts", {},
      alerts.length === 0 && h("li", {}, `✓ ${say.noAlerts}`),
      alerts.map(({ name, message }) => h("li", {}, h("b.bad", {}, `! ${name}`), " ", h("span", { lang: "en" }, message)))));
}
