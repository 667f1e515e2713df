// Follows one event stream. When that falls silent it tries the next board, so the page outlives the
// one that served it. `EventSource` cannot send a token in a header, so the stream is read by hand.

/** A pulled cable gives silence, not an error. */
const PATIENCE_MILLIS = 1500;
const PAUSE_MILLIS = 200;

const token = takeToken();
let origin = location.origin;

/** Moves the token out of the address bar, which the whole room can read. */
function takeToken() {
  const given = new URLSearchParams(location.hash.slice(1)).get("token");
  if (given) {
    sessionStorage.setItem("token", given);
    history.replaceState(null, "", location.pathname + location.search);
  }
  const isPrivate = location.protocol === "https:" || ["127.0.0.1", "localhost"].includes(location.hostname);
  return isPrivate ? sessionStorage.getItem("token") : null;
}

/**
 * @param {string} path
 * @param {RequestInit} options
 */
export function call(path, options = {}) {
  const headers = token ? { authorization: `Bearer ${token}` } : undefined;
  return fetch(`${origin}/${path}`, { ...options, headers });
}

/**
 * @param {(picture: Picture) => void} show
 * @param {(why: string) => void} refused
 */
export async function follow(show, refused) {
  let origins = [origin];
  for (;;) {
    const silence = new AbortController();
    const wait = () => setTimeout(() => silence.abort(), PATIENCE_MILLIS);
    let timer = wait();
    try {
      const response = await call("feed", { signal: silence.signal });
      if (!response.ok || !response.body) {
        refused(await response.text());
        await sleep(PATIENCE_MILLIS);
      } else {
        for await (const picture of events(response.body)) {
          clearTimeout(timer);
          timer = wait();
          const mirrors = picture.mirrors.map((host) => `${location.protocol}//${host}:${location.port}`);
          origins = [...new Set([location.origin, ...mirrors])];
          show(picture);
        }
      }
    } catch (error) {
      console.debug(`no feed from ${origin}`, error);
    }
    clearTimeout(timer);
    origin = origins[(origins.indexOf(origin) + 1) % origins.length] ?? location.origin;
    await sleep(PAUSE_MILLIS);
  }
}

/**
 * @param {ReadableStream<Uint8Array>} body
 * @returns {AsyncGenerator<Picture>}
 */
async function* events(body) {
  const [reader, decoder] = [body.getReader(), new TextDecoder()];
  let unread = "";
  for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
    const parts = (unread + decoder.decode(chunk.value, { stream: true })).split("\n\n");
    unread = parts.pop() ?? "";
    const latest = parts.at(-1);
    if (latest) yield JSON.parse(latest.slice("data: ".length));
  }
}

/** @param {number} millis */
function sleep(millis) {
  return new Promise((wake) => setTimeout(wake, millis));
}
