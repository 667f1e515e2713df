// The boards as they sit on the table, each with its cable above and its power lead below.

import { h } from "./dom.js";
import { say, staleness } from "./words.js";

const LEDS = ["leader", "quorum", "active", "fault", "alive"];
const POD_LEDS = ["pod1", "pod2", "pod3", "pod4"];
/** The most pods that are drawn on one board. */
const MAX_PODS = 8;

/**
 * @param {Picture} picture
 * @param {State} state
 * @param {Actions} actions
 */
export function table(picture, state, actions) {
  const objects = picture.private?.objects?.value;
  const unbound = objects?.pods.filter((pod) => !pod.node) ?? [];
  return h("section.table", { "aria-label": say.boards },
    h("div.boards", {}, picture.boards.map((board) => place(board, picture, state, actions))),
    h("div.tools", {},
      picture.private && !picture.servedBy && partition(picture, state, actions),
      unbound.length > 0 && [h("b", {}, say.unbound), pods(unbound, actions)],
      objects && objects.morePods > 0 && h("span", {}, `${say.podLeds}: ${say.more(objects.morePods)}`),
    ),
  );
}

/**
 * @param {Board} board
 * @param {Picture} picture
 * @param {State} state
 * @param {Actions} actions
 */
function place(board, picture, state, actions) {
  const { name, cords } = board;
  const { drawing } = state;
  const isSplit = picture.boards.some((other) => other.cords?.segment);
  const toggle = () => drawing && (drawing.delete(name) || drawing.add(name)) && actions.change({});
  const cord = (/** @type {"cable" | "power"} */ kind) => {
    // A real board's cords cannot be seen from here. Whether it answers can.
    const plugged = cords ? cords[kind] : [board.leds, board.sight].some((heard) => heard && !heard.stale);
    const label = cords ? (plugged ? say.cords : say.pulled)[kind] : plugged ? say.answers : say.silent;
    const parts = [h("i", {}), h("span", {}, plugged ? label : `✕ ${label}`)];
    const classes = `cord.${kind}.${plugged ? "in" : "out"}`;
    if (!cords || !picture.private) return h(`div.${classes}`, {}, parts);
    const click = say.click(name, say.cords[kind], plugged);
    const onclick = () => actions.control({ do: "cord", board: name, cord: kind, plugged: !plugged });
    return h(`button.${classes}`, { title: click, "aria-label": click, onclick }, parts);
  };
  return h(`div.place${cords?.segment ? ".far" : ""}`, { "data-board": name },
    h("div.switch", {}, isSplit && cords ? say.side(cords.segment) : say.switch),
    cord("cable"),
    h(`article.board.${standing(board, state).style}${drawing?.has(name) ? ".chosen" : ""}`,
      drawing ? {
        onpointerdown: toggle,
        onpointerenter: (event) => event instanceof PointerEvent && event.pointerType === "mouse" && event.buttons && toggle(),
      } : {},
      face(board, picture, state, actions),
      drawing && h("button", {
        "aria-pressed": String(drawing.has(name)),
        // A pointer has been dealt with above. This is for the keyboard.
        onclick: (event) => event instanceof MouseEvent && event.detail === 0 && toggle(),
      }, `${drawing.has(name) ? "☑" : "☐"} ${say.chosen}`),
    ),
    cords && cord("power"),
  );
}

/**
 * @param {Board} board
 * @param {State} state
 */
function standing({ cords, sight, member }, state) {
  if (cords?.power === false) return { style: "dead", word: say.off };
  if (!sight) return { style: "plain", word: member ? say.member : say.worker };
  const { role, leader } = sight.value;
  if (staleness(sight, state)) return { style: "stale", word: say.roles[role] };
  if (role !== "leader") return { style: "plain", word: say.roles[role] };
  return leader ? { style: "leader", word: `★ ${say.roles.leader}` } : { style: "plain", word: say.cutOffLeader };
}

/**
 * @param {Board} board
 * @param {Picture} picture
 * @param {State} state
 * @param {Actions} actions
 */
function face(board, picture, state, actions) {
  const { sight, leds } = board;
  const stale = staleness(sight ?? leds, state);
  const objects = picture.private?.objects;
  const own = objects?.value.pods.filter((pod) => pod.node === board.name) ?? [];
  const held = picture.leases.filter((lease) => lease.board === board.name && !lease.expired);
  const led = (/** @type {string} */ name) => {
    const light = leds?.value[name] ?? "off";
    return h(`i.led.${name}.${light}`, { role: "img", "aria-label": `${say.leds[name] ?? name}: ${say.lights[light]}` });
  };
  const podsAge = staleness(objects, state);
  return [
    h("h2", {}, board.name, h("span.role", {}, standing(board, state).word)),
    h("p.facts", {}, h("span", {}, sight ? say.position(sight.value.term, sight.value.logged) : board.address),
      board.ready === false && h("b.bad", {}, `✕ ${say.notReady}`), stale && h("b.age", {}, stale)),
    leds && h(staleness(leds, state) ? "div.leds.old" : "div.leds", {},
      LEDS.map((name) => h("span", {}, led(name), say.leds[name])),
      (!board.member || POD_LEDS.some((name) => leds.value[name] !== "off")) &&
        h("span.pods", {}, h("span", {}, POD_LEDS.map(led)), say.podLeds)),
    h("ul.badges", {},
      sight?.value.holdsAddress && !stale && h("li.address", {}, `⚑ ${say.floating}`),
      picture.verdict.changing !== "no" && held.map((lease) => h("li", {}, say.leaseNames[lease.name] ?? lease.name))),
    own.length > 0 && pods(own, actions),
    own.length > 0 && podsAge && h("b.age", {}, `${say.podLeds}: ${podsAge}`),
  ];
}

/**
 * @param {Pod[]} all
 * @param {Actions} actions
 */
function pods(all, actions) {
  const tile = (/** @type {Pod} */ pod) => h("li", {},
    h(pod.ready ? "button.pod.ready" : "button.pod", {
      title: `${pod.namespace}/${pod.name}: ${pod.status}`,
      onclick: () => actions.trace(`${pod.namespace}/pods/${pod.name}`),
    },
    pod.ready ? "✓" : "…",
    h("span.name", {}, pod.name.replace(/-[a-z0-9]{8,10}(-[a-z0-9]{5})$/, "$1")),
    h("b.version", { "data-version": pod.version }, pod.version),
    !pod.ready && h("small", {}, pod.status === "Running" ? say.notReady : pod.status)));
  return h("ul.tiles", {}, all.slice(0, MAX_PODS).map(tile), all.length > MAX_PODS && h("li", {}, say.more(all.length - MAX_PODS)));
}

/**
 * @param {Picture} picture
 * @param {State} state
 * @param {Actions} actions
 */
function partition({ boards }, { drawing }, actions) {
  const apply = (/** @type {string[]} */ far) => {
    actions.change({ drawing: null });
    actions.control({ do: "partition", boards: far });
  };
  if (drawing) {
    return [
      h("button.primary", { disabled: drawing.size === 0, onclick: () => apply([...drawing]) }, `✂ ${say.cutOff}`),
      h("button", { onclick: () => actions.change({ drawing: null }) }, say.cancel),
      h("span", {}, say.drawHint),
    ];
  }
  return [
    h("button", { onclick: () => actions.change({ drawing: new Set() }) }, `✂ ${say.drawPartition}`),
    boards.some((board) => board.cords?.segment) && h("button.primary", { onclick: () => apply([]) }, say.heal),
  ];
}
