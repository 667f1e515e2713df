// The lab's demo: buttons that change it, and a strip of requests to it.

import { h } from "./dom.js";
import { say } from "./words.js";

const VERSIONS = ["v1", "v2", "broken"];

/**
 * @param {Picture} picture
 * @param {Actions} actions
 */
export function demo(picture, { control }) {
  if (picture.servedBy || !picture.private) return null;
  const { objects, requests } = picture.private;
  const hello = objects?.value.deployments.find((it) => it.namespace === "default" && it.name === "hello");
  const scale = (/** @type {number} */ replicas, /** @type {string} */ sign, /** @type {string} */ label) =>
    h("button", { "aria-label": label, title: label, disabled: replicas < 0, onclick: () => control({ do: "scale", replicas }) }, sign);
  const update = (/** @type {string} */ version) =>
    h("button", { "aria-pressed": String(version === hello?.version), onclick: () => control({ do: "update", version }) }, version);
  return h("section", { id: "demo" },
    h("h2", {}, say.demo, hello && h("small", {}, say.readyOf(hello.ready, hello.wanted))),
    h("div.tools", {},
      hello && [scale(hello.wanted - 1, "−", say.fewer), scale(hello.wanted + 1, "+", say.another), ...VERSIONS.map(update)],
      (!hello || requests.length === 0) && h("button.primary", { onclick: () => control({ do: "deploy" }) }, say.deploy)),
    requests.length > 0 && strip(requests));
}

/** @param {{ok: boolean, text: string}[]} requests the latest first */
function strip(requests) {
  const summary = say.requests(requests.filter((request) => !request.ok).length, requests.length);
  // A failure hangs below the line, and v2 stands taller than v1.
  const bars = requests.map(({ ok, text }) => h(ok ? "i.ok" : "i.failed", { title: text, "data-version": text.split(" ")[1] }));
  return [
    h("div.strip", { role: "img", "aria-label": summary }, bars),
    h("p.tally", {}, summary),
    h("p.reply", { lang: "en" }, `${requests[0]?.ok ? "✓" : "✕"} ${requests[0]?.text}`),
  ];
}
