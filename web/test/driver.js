// Lets the tests in tests/web call scenarios.js: node driver.js ENGINE V8_FLAGS
// Each line of input is [host, name, argument]. Each line of output is {result} or {error}.
// The call "open" makes a host. In a browser, that is a page with a server and a cache of its own.
import { join } from "node:path";
import { createInterface } from "node:readline";
import { launchChromium, launchFirefox } from "../tools/browsers.js";
import { serve } from "../tools/server.js";
import * as visits from "./visits.js";

const [engine, v8Flags] = process.argv.slice(2);
const browser = await { chromium: launchChromium, firefox: launchFirefox }[engine]?.(v8Flags);

async function inNode({ folder }) {
  const scenarios = await import("./scenarios.js");
  return async (name, argument) => name !== "close" && scenarios[name](argument, (file) => join(folder, file));
}

async function inBrowser({ kind, folder }) {
  const { origin, server } = await serve({ folders: { files: folder }, isolated: kind.includes("isolated") });
  const context = await browser.createBrowserContext();
  const page = await context.newPage();
  const faults = [];
  page.on("pageerror", (error) => faults.push(error.message));
  const requests = [];
  server.prependListener("request", ({ url }) => requests.push(url));
  await page.goto(`${origin}/web/tools/blank.html`, { timeout: 0 });

  const onPage = async ([name, argument]) => {
    const scenario = (await import("/web/test/scenarios.js"))[name];
    try {
      return { result: await scenario(argument, (file) => `/files/${file}`) };
    } catch (error) {
      return { error: error.message };
    }
  };
  const inWorker = (message) =>
    new Promise((resolve) => {
      globalThis.worker ??= new Worker("/web/test/worker.js", { type: "module" });
      globalThis.worker.onmessage = ({ data }) => resolve(data);
      globalThis.worker.postMessage(message);
    });
  return async (name, argument) => {
    if (name === "close") return context.close();
    if (name === "requests") return requests;
    if (name in visits) return visits[name](context, origin, argument);
    const { result, error } = await page.evaluate(kind.endsWith("worker") ? inWorker : onPage, [name, argument]);
    if (faults.length > 0) throw new Error(`uncaught in the page: ${faults.splice(0)}`);
    if (error) throw new Error(error);
    return result;
  };
}

const hosts = new Map();

async function call(host, name, argument) {
  if (name !== "open") return hosts.get(host)(name, argument);
  hosts.set(host, await (browser ? inBrowser : inNode)(argument));
}

for await (const line of createInterface({ input: process.stdin })) {
  const answer = await call(...JSON.parse(line)).then(
    (result) => ({ result: result ?? null }),
    (error) => ({ error: error.message }),
  );
  console.log(JSON.stringify(answer));
}
await browser?.close();
