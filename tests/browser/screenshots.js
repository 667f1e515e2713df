// `make screenshots`: takes a lab through each state, and pictures it on a projector and on a phone.

import { join } from "node:path";

import { PHONE, click, leader, sees, startLab } from "./stage.js";

const [folder, forReadme] = process.argv.slice(2);
const lab = await startLab();
try {
  const [open, { dashboardLink }] = [await lab.browser(), await lab.status()];
  const page = await open(dashboardLink);
  const screens = {
    projector: page,
    "small-projector-dark-ja": await open(dashboardLink, { viewport: { width: 1280, height: 720 }, colorScheme: "dark", locale: "ja" }),
    phone: await open(dashboardLink, PHONE),
  };
  const picture = async (state) => {
    for (const [name, screen] of Object.entries(screens)) {
      await screen.screenshot({ path: join(folder, `${state}-${name}.png`), fullPage: true });
    }
  };
  const stripIsFull = () => page.locator(".strip i").nth(60).waitFor();

  await click(page, "Start the demo");
  await stripIsFull();
  await picture("1-whole");

  const first = await leader(page);
  await click(page, `Pull ${first}'s cable`);
  const second = await leader(page, first);
  await sees(page, "#timeline li", "NotReady");
  await page.mouse.move(0, 0);
  await page.screenshot({ path: forReadme, fullPage: true });
  await picture("2-one-down");

  await click(page, `Pull ${second}'s power`);
  await sees(page, "h1", "no quorum");
  await sees(page, "#health h2", "ago");
  await picture("3-no-quorum");

  await click(page, `Plug in ${first}'s cable`);
  await click(page, `Plug in ${second}'s power`);
  await sees(page, "h1", "3 of 3");
  await sees(page, "#health", "No alerts");
  await lab.quorumpi(`lab partition ${await leader(page)},worker1 worker2`);
  await sees(page, "#timeline li", "replacements are ready");
  await picture("4-partition");

  await click(page, "Heal the partition");
  await sees(page, "#health", "No alerts");
  await page.locator("#demo").getByRole("button", { name: "v2" }).click();
  await sees(page, "#demo .reply", "hello v2");
  await lab.kubectl("create", "deployment", "giant", "--image=quorumpi/hello:v1");
  await lab.kubectl("set", "resources", "deployment", "giant", "--requests=cpu=1000");
  for (const [state, name, step] of [["5-trace", "hello", "li.done[data-step='12']"], ["6-stuck", "giant", "li.stuck"]]) {
    for (const screen of Object.values(screens)) {
      await screen.locator("#trace .tools").getByRole("button", { name }).click();
      await sees(screen, step, "");
    }
    await picture(state);
  }
} finally {
  await lab.stop();
}
