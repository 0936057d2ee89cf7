// Calls to the server. The session's secret is kept in this origin's storage and not in a cookie: a browser would
// send a cookie to every port of `localhost`, a development server that an agent has started included.

import { redraw } from "./dom.js";

/** @import { Update } from "./types.js" */

const SECRET = "paseo-flow.session";

export class Problem extends Error {
  /**
   * @param {number} status 0 if the server did not answer.
   * @param {Record<string, any>} body
   */
  constructor(status, body) {
    super(body.detail ?? `The server answered ${status}.`);
    this.status = status;
    this.body = body;
  }
}

export const session = {
  exists: () => localStorage.getItem(SECRET) !== null,
  /** @param {string} link */
  async begin(link) {
    const response = await send("POST", "sessions", undefined, link);
    localStorage.setItem(SECRET, (await response.json()).secret);
  },
  forget() {
    localStorage.removeItem(SECRET);
    redraw();
  },
};

/**
 * @param {string} method
 * @param {string} path
 * @param {unknown} body
 * @param {string | null} secret
 * @param {AbortSignal} [signal]
 */
async function send(method, path, body, secret, signal) {
  const response = await fetch(`api/v1/${path}`, {
    method,
    signal,
    headers: { authorization: `Bearer ${secret}`, ...(body !== undefined && { "content-type": "application/json" }) },
    body: JSON.stringify(body),
  }).catch(() => {
    throw new Problem(0, { detail: "The server cannot be reached. Is it running?" });
  });
  if (response.ok) return response;
  if (response.status === 401 && secret === localStorage.getItem(SECRET)) session.forget();
  throw new Problem(response.status, await response.json().catch(() => ({})));
}

/**
 * @param {string} method
 * @param {string} path Under `/api/v1/`.
 * @param {unknown} [body]
 * @returns {Promise<any>}
 */
export async function call(method, path, body) {
  const response = await send(method, path, body, localStorage.getItem(SECRET));
  return response.status === 204 ? null : response.json();
}

/**
 * `path`, with those of `parameters` that have a value.
 * @param {string} path
 * @param {Record<string, string | number | boolean | null | undefined>} parameters
 */
export function withQuery(path, parameters) {
  const given = Object.entries(parameters).flatMap(([name, value]) => (value ? [[name, String(value)]] : []));
  return given.length ? `${path}?${new URLSearchParams(given)}` : path;
}

/** @param {number} millis */
const pause = (millis) => new Promise((resolve) => setTimeout(resolve, millis));

/**
 * Something read from the server and kept fresh, with at most one read in flight however often it changes.
 * @template T
 */
export class Live {
  /** @type {T | undefined} */
  value;
  /** @type {Error | undefined} */
  error;
  #read;
  #rest;
  #stale = false;
  #reading = false;

  /**
   * @param {() => Promise<T>} read
   * @param {number} [rest] The least time between reads.
   */
  constructor(read, rest = 200) {
    this.#read = read;
    this.#rest = rest;
    this.refresh();
  }

  async refresh() {
    this.#stale = true;
    if (this.#reading) return;
    this.#reading = true;
    while (this.#stale) {
      this.#stale = false;
      try {
        this.value = await this.#read();
        this.error = undefined;
      } catch (error) {
        this.error = /** @type {Error} */ (error);
      }
      redraw();
      await pause(this.#rest);
    }
    this.#reading = false;
  }
}

/**
 * Hears the server's updates until `signal` aborts, connecting again when need be. Each connection opens with a
 * `refresh`, which covers whatever was missed.
 * @param {string | undefined} follow
 * @param {AbortSignal} signal
 * @param {(update: Update) => void} hear
 */
export async function listen(follow, signal, hear) {
  while (!signal.aborted && session.exists()) {
    try {
      const response = await send("GET", withQuery("stream", { follow }), undefined, localStorage.getItem(SECRET), signal);
      const reader = /** @type {ReadableStream} */ (response.body).pipeThrough(new TextDecoderStream()).getReader();
      let rest = "";
      for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
        const lines = chunk.value.split("\n");
        lines[0] = rest + lines[0];
        rest = lines.pop() ?? "";
        for (const line of lines) if (line.startsWith("data:")) hear(JSON.parse(line.slice(5)));
      }
    } catch {
      // However it ended, the answer is the same.
    }
    if (!signal.aborted) hear({ type: "disconnected" });
    await pause(1500);
  }
}
