// A lab, and Chromium looking at it. `make test-browser` names the programs in the environment.

import { execFile } from "node:child_process";
import { mkdtemp, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { promisify } from "node:util";

import { chromium } from "playwright-core";

export const PROJECTOR = { viewport: { width: 1920, height: 1080 } };
export const PHONE = { viewport: { width: 390, height: 844 }, deviceScaleFactor: 2, hasTouch: true, isMobile: true };
/** Far longer than anything should take. */
const DEADLINE_MILLIS = 90_000;

export async function startLab() {
  const home = await mkdtemp(join(tmpdir(), "quorumpi-"));
  const env = { ...process.env, HOME: home, QUORUMPI_LAB: join(home, "lab"), KUBECONFIG: join(home, "lab/kubeconfig") };
  const program = join(process.env.QUORUMPI_BIN_DIR, "quorumpi");
  const run = async (file, words) => (await promisify(execFile)(file, words, { env })).stdout;
  const quorumpi = (line) => run(program, line.split(" "));
  const browsers = [];
  const lab = {
    quorumpi,
    kubectl: (...words) => run(process.env.KUBECTL, words),
    status: async () => JSON.parse(await quorumpi("lab status --json")),

    /** A browser on the host, or on the lab's LAN. It gives a function that opens a page. */
    async browser({ onLan = false } = {}) {
      const executablePath = join(home, `browser-${browsers.length}`);
      const script = `#!/bin/sh\nexec ${onLan ? '"$QUORUMPI" lab exec --' : ""} chromium --no-proxy-server "$@"\n`;
      await writeFile(executablePath, script, { mode: 0o755 });
      const browser = await chromium.launch({ executablePath, env: { ...env, QUORUMPI: program } });
      browsers.push(browser);
      return async (url, options = PROJECTOR) => {
        const page = await browser.newPage({ locale: "en-GB", ignoreHTTPSErrors: true, ...options });
        page.setDefaultTimeout(DEADLINE_MILLIS);
        page.on("pageerror", (error) => lab.errors.push(error));
        await page.goto(url);
        return page;
      };
    },
    errors: [],

    async stop() {
      await Promise.all(browsers.map((browser) => browser.close()));
      await quorumpi("lab down --wipe --yes");
      await rm(home, { recursive: true });
    },
  };
  await quorumpi("lab up");
  return lab;
}

/** Waits until something on the page has this text, and fails with all that the page says. */
export async function sees(page, selector, text) {
  try {
    await page.locator(selector).filter({ hasText: text }).first().waitFor();
  } catch (cause) {
    throw new Error(`${selector} never showed ${text}. The page says:\n${await page.innerText("main")}`, { cause });
  }
}

export function click(page, name) {
  return page.getByRole("button", { name }).click();
}

/** The board that the page shows as the leader, once that is not `former`. */
export function leader(page, former = "") {
  return page.locator(`.place:not([data-board="${former}"]):has(.board.leader)`).first().getAttribute("data-board");
}
