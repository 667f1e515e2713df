// Chooses the language: `?lang=`, or else the first that the browser asks for and we have.

import { english } from "./english.js";
import { japanese } from "./japanese.js";

const wishes = [new URLSearchParams(location.search).get("lang") ?? "", ...navigator.languages];

export const language = wishes.map((wish) => wish.slice(0, 2)).find((code) => code === "en" || code === "ja") ?? "en";
export const say = language === "ja" ? japanese : english;

/** @param {number} millis */
export function age(millis) {
  const seconds = Math.floor(millis / 1000);
  if (seconds < 120) return say.secondsAgo(seconds);
  return say.minutesAgo(Math.floor(seconds / 60));
}

/**
 * The age of something that a board said, if it is stale. Otherwise nothing.
 * @param {Aged<unknown> | null | undefined} heard
 * @param {State} state
 */
export function staleness(heard, { silence }) {
  return heard && (heard.stale || silence) ? age(heard.ageMillis + silence) : "";
}
