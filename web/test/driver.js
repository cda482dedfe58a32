// Lets the tests in tests/web call scenarios.js: node driver.js HOST FOLDER V8_FLAGS
// Each line of input is [name, argument]. Each line of output is {result} or {error}.
import { join } from "node:path";
import { createInterface } from "node:readline";
import { launchChromium, launchFirefox } from "../tools/browsers.js";
import { serve } from "../tools/server.js";
import * as visits from "./visits.js";

const [host, folder, v8Flags] = process.argv.slice(2);

async function inNode() {
  const scenarios = await import("./scenarios.js");
  return { call: async (name, argument) => scenarios[name](argument, (file) => join(folder, file)), close() {} };
}

async function inBrowser() {
  const { origin, server } = await serve({ folders: { files: folder }, isolated: host.includes("isolated") });
  const browser = await (host.startsWith("firefox") ? launchFirefox() : launchChromium(v8Flags));
  const page = await browser.newPage();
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
  async function call(name, argument) {
    if (name === "requests") return requests;
    if (name in visits) return visits[name](browser, origin, argument);
    const { result, error } = await page.evaluate(host.endsWith("worker") ? inWorker : onPage, [name, argument]);
    if (faults.length > 0) throw new Error(`uncaught in the page: ${faults.splice(0)}`);
    if (error) throw new Error(error);
    return result;
  }
  return { call, close: () => browser.close() };
}

const { call, close } = await (host === "node" ? inNode() : inBrowser());
for await (const line of createInterface({ input: process.stdin })) {
  const answer = await call(...JSON.parse(line)).then(
    (result) => ({ result: result ?? null }),
    (error) => ({ error: error.message }),
  );
  console.log(JSON.stringify(answer));
}
await close();
