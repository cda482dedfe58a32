// Uses whole pages, as a person would.
import { setTimeout } from "node:timers/promises";

/** Calls `use` on a new page. Adds what the page warned of, and what it failed to catch. */
async function inPage(context, url, use) {
  const page = await context.newPage();
  const [warnings, faults] = [[], []];
  page.on("console", (message) => message.type() === "warn" && warnings.push(message.text()));
  page.on("pageerror", (error) => faults.push(error.message));
  // Polled from here, since a strict policy forbids the script that would wait inside the page.
  async function until(isDone) {
    while (faults.length === 0 && !(await page.evaluate(isDone))) await setTimeout(50);
  }
  await page.goto(url, { timeout: 0 });
  return { ...(await use(page, until).finally(() => page.close())), warnings, faults };
}

const hasEnded = () => document.querySelector("table:not([hidden]), #error:not(:empty)") !== null;

function readExample() {
  const texts = (selector, within = document) => [...within.querySelectorAll(selector)].map((each) => each.textContent);
  const [status, error] = texts("#status, #error");
  const rows = [...document.querySelectorAll("tbody tr")].map((row) => texts("td", row));
  return { status, error, rows, sizes: texts("#sizes label"), hits: texts("li"), images: document.images.length };
}

export const search = (context, origin, { question, screenshot }) =>
  inPage(context, `${origin}/web/example/`, async (page, until) => {
    await until(hasEnded);
    const first = await page.evaluate(readExample);
    await page.$eval("input", (input) => (input.value = ""));
    await page.type("input", question);
    if (screenshot) await page.screenshot({ path: screenshot });
    return { ...first, laterHits: (await page.evaluate(readExample)).hits };
  });

export const timeOwnModel = (context, origin, { files }) =>
  inPage(context, `${origin}/web/example/own-model/`, async (page, until) => {
    for (const [name, path] of Object.entries(files)) await (await page.$(`[name=${name}]`)).uploadFile(path);
    await until(() => document.querySelector("button:enabled, #error:not(:empty)") !== null);
    await page.click("button");
    await until(hasEnded);
    return page.evaluate(readExample);
  });

/** For a page that puts its result in its title. */
export const visit = (context, origin, { page: path }) =>
  inPage(context, `${origin}/files/${path}`, async (page, until) => {
    await until(() => document.title !== "");
    return { title: await page.title() };
  });
