import assert from "node:assert/strict";
import { after, test } from "node:test";

import { PHONE, click, leader, sees, startLab } from "./stage.js";

const lab = await startLab();
after(() => lab.stop());
const open = await lab.browser();
const { dashboard, dashboardLink } = await lab.status();
await lab.kubectl("patch", "clusterconfig", "cluster", "--type=merge", "-p", '{"spec": {"openDashboard": true}}');
const link = new URL(await lab.quorumpi("dashboard"));
link.hostname = "10.76.0.11";
const WHOLE = "3 of 3 members: writes continue";

test("a click on a cable brings a new leader, and a second plug takes the quorum", async () => {
  const page = await open(dashboardLink);
  await sees(page, "h1", WHOLE);
  assert.doesNotMatch(page.url(), /token/);
  await click(page, "Start the demo");
  await sees(page, "#demo .reply", "hello v1 from pod");

  const first = await leader(page);
  await click(page, `Pull ${first}'s cable`);
  const second = await leader(page, first);
  assert.equal(JSON.parse(await lab.quorumpi("member list --json")).members.find((it) => it.role === "leader").name, second);
  await sees(page, "h1", "2 of 3 members: writes continue; one more failure stops them");
  await sees(page, "#views h2", "They disagree");
  await sees(page, `[data-board=${first}] .role`, "Thinks it leads");
  for (const moment of [`${first}'s cable is pulled`, `${second} calls an election`, `${second} leads`, "first write"]) {
    await sees(page, "#timeline li", moment);
  }
  await sees(page, "#health .alerts", `member ${first} has been silent`);

  await click(page, `Pull ${second}'s power`);
  await sees(page, "h1", "1 of 3 members: no quorum");
  await sees(page, "[data-ability=changing]", "stopped");
  await sees(page, "[data-ability=running]", "works");
  await sees(page, "#views th", new RegExp(`${second} \\d+ s ago`));
  await sees(page, "#timeline li", "has no quorum");
  await click(page, "One pod more");
  await sees(page, ".complaint", "no quorum");

  await click(page, `Plug in ${first}'s cable`);
  await click(page, `Plug in ${second}'s power`);
  await sees(page, "h1", WHOLE);
  await sees(page, "#health", "No alerts");
  await page.close();
});

test("the demo is scaled, updated and traced, and outlives a worker", async () => {
  const page = await open(dashboardLink);
  await click(page, "One pod fewer");
  await sees(page, "#demo h2", "2 of 2 ready");
  await page.locator("#demo").getByRole("button", { name: "v2" }).click();
  await sees(page, "#demo .reply", "hello v2 from pod");
  await lab.kubectl("rollout", "status", "deployment/hello");
  await page.locator("#trace").getByRole("button", { name: "hello" }).click();
  await sees(page, "li.done[data-step='12']", "worker");

  const worker = await page.locator(".place:has(.pod.ready)").first().getAttribute("data-board");
  await click(page, `Pull ${worker}'s power`);
  await sees(page, "#timeline li", "Their replacements are ready");
  await click(page, `Plug in ${worker}'s power`);
  await page.close();
});

test("a user's words stay text, and are shown only with the token", async () => {
  const markup = "<img src=x id=injected>";
  const spec = { containers: [{ name: "sly", image: `example:${markup}` }] };
  await lab.kubectl("run", "sly", "--image=example", "--overrides", JSON.stringify({ spec }));
  const [page, guest] = [await open(dashboardLink), await open(dashboard)];
  await page.locator(".pod").filter({ hasText: markup }).click();
  await sees(page, "li.stuck", markup);
  assert.equal(await page.locator("#injected").count(), 0);
  await sees(guest, "h1", WHOLE);
  assert.equal(await guest.locator(".pod, button.cord, #demo").count(), 0);
  await Promise.all([page.close(), guest.close()]);
});

test("a partition that is drawn on a phone shows as disagreement, in Japanese", async () => {
  const page = await open(dashboardLink, { ...PHONE, locale: "ja-JP", colorScheme: "dark" });
  await sees(page, "h1", "3 台中 3 台");
  const first = await leader(page);
  await click(page, "ネットワークを分断");
  await page.locator(`[data-board=${first}] h2`).tap();
  await click(page, "✂ 切り離す");
  await sees(page, "#views td.differs", "なし");
  assert.equal((await lab.status()).boards.find((it) => it.name === first).segment, 1);
  assert.equal(await page.evaluate("document.documentElement.scrollWidth"), PHONE.viewport.width);
  await click(page, "分断を解消");
  await sees(page, "h1", "3 台中 3 台");
  await page.close();
});

test("a board's page goes on when that board loses power, and says so when all have", async () => {
  const openOnLan = await lab.browser({ onLan: true });
  const [teacher, student] = [await openOnLan(link.href), await openOnLan("http://10.76.0.11:6480/", PHONE)];
  for (const page of [teacher, student]) await sees(page, "#source", "Served by cp1");
  await lab.quorumpi("lab unplug cp1 power");
  for (const page of [teacher, student]) {
    await sees(page, "#source", /Served by cp[23]/);
    await sees(page, "h1", "2 of 3 members");
    await sees(page, "#timeline li", "cp1 is last heard");
  }
  await sees(teacher, ".pod", "hello");
  await lab.quorumpi("lab unplug cp2 power");
  await sees(student, "h1", "1 of 3 members: no quorum");
  await lab.quorumpi("lab unplug cp3 power");
  await sees(student, "h1", /No board answers this page.* \d+ s ago/);
  assert.deepEqual(lab.errors, []);
});
