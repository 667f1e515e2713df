// The one sentence on top, and what works now.

import { h } from "./dom.js";
import { age, say } from "./words.js";

const SIGNS = { yes: "✓", waiting: "…", no: "✕", idle: "–", unknown: "?" };
/** @type {Ability[]} */
const ABILITIES = ["reading", "changing", "scheduling", "healing", "running"];

/** @param {State} state */
export function headline({ picture, silence, refusal }) {
  const [mood, sentence, remark] = refusal ? ["unknown", say.refused, refusal]
    : !picture ? ["unknown", say.connecting, ""]
      : silence ? ["unknown", say.frozen(age(silence)), ""]
        : [...judge(picture.verdict), caveat(picture)];
  return h(`header.${mood}`, {}, h("h1", { "aria-live": "polite" }, sentence), remark && h("p", {}, remark));
}

/** @param {Picture["verdict"]} verdict */
function judge({ members, inTouch, needed, changing }) {
  const count = say.count(inTouch, members);
  if (changing === "unknown") return ["unknown", say.noMember];
  if (changing === "no") return ["no", count + (inTouch < needed ? say.stopped(needed) : say.behind)];
  if (changing === "waiting") return ["waiting", count + say.electing];
  return [inTouch === members ? "yes" : "waiting", count + say.writing(inTouch - needed)];
}

/** @param {Picture} picture */
function caveat({ verdict, servedBy, witness, boards }) {
  if (verdict.changing === "no") return servedBy && witness ? say.minority(witness) : "";
  return boards.find((board) => board.name === witness)?.cords?.segment ? say.wrongSide : "";
}

/**
 * @param {Picture} picture
 * @param {State} state
 */
export function abilities({ verdict }, { silence }) {
  return h("ul.abilities", {}, ABILITIES.map((ability) => {
    const works = silence ? "unknown" : verdict[ability];
    return h(`li.${works}`, { "data-ability": ability },
      h("b.sign", { "aria-hidden": "true" }, SIGNS[works]), h("b", {}, say.abilities[ability]), " ", h("span", {}, say.works[works]));
  }));
}
