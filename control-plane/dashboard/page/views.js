// Each member's own view, side by side, and the leases.

import { h } from "./dom.js";
import { say, staleness } from "./words.js";

/** @type {[keyof typeof say.rows, (sight: Sight) => string][]} */
const ROWS = [
  ["leader", (sight) => sight.leader ?? say.nobody],
  ["term", (sight) => String(sight.term)],
  ["log", (sight) => String(sight.logged)],
  ["hears", (sight) => sight.members.filter((it) => it.reachable && it.name !== sight.board).map((it) => it.name).join(" ") || say.nobody],
  ["quorum", (sight) => (sight.quorum ? `✓ ${say.yes}` : `✕ ${say.no}`)],
];
/** Members hear different others, and are asked for their logs at different moments. Neither is a dispute. */
const DISPUTABLE = ["leader", "term", "quorum"];

/**
 * @param {Picture} picture
 * @param {State} state
 */
export function views({ boards, witness }, state) {
  const members = boards.filter((board) => board.member);
  const believed = members.find((board) => board.name === witness)?.sight?.value;
  let disputes = 0;
  const rows = ROWS.map(([row, read]) => h("tr", {},
    h("th", { scope: "row" }, say.rows[row]),
    members.map(({ sight }) => {
      if (!sight) return h("td.old", {}, "?");
      if (staleness(sight, state)) return h("td.old", {}, read(sight.value));
      const differs = believed && DISPUTABLE.includes(row) && read(sight.value) !== read(believed);
      disputes += differs ? 1 : 0;
      return h(differs ? "td.differs" : "td", {}, read(sight.value), differs && " !");
    })));
  const heading = (/** @type {Board} */ { name, sight }) => {
    const stale = staleness(sight, state);
    return h("th", { scope: "col" }, name, " ", stale && h("b.age", {}, stale));
  };
  return h("section", { id: "views" },
    h("h2", {}, say.views, disputes > 0 && h("b.bad", {}, `! ${say.disagree}`)),
    h("table", {}, h("thead", {}, h("tr", {}, h("td", {}), members.map(heading))), h("tbody", {}, rows)));
}

/**
 * @param {Picture} picture
 * @param {State} state
 */
export function leases({ leases, verdict }, { silence }) {
  const row = (/** @type {Tenure} */ lease) => {
    const left = silence || verdict.changing === "no" ? null : lease.leftMillis;
    const words = lease.expired ? `✕ ${say.expired}`
      : left !== null ? say.left((left / 1000).toFixed(1))
        : verdict.changing === "no" ? say.unrenewed : "?";
    return h("tr", {},
      h("th", { scope: "row" }, say.leaseNames[lease.name] ?? lease.name),
      h("td", {}, h("b", {}, lease.board), " ", h("small", {}, `${say.epoch} ${lease.epoch}`)),
      h("td.left", {}, left !== null && h("progress", { max: lease.periodMillis, value: left }), words));
  };
  return h("section", { id: "leases" }, h("h2", {}, say.leases), h("table", {}, h("tbody", {}, leases.map(row))));
}
