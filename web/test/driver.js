// Lets the tests in tests/web call scenarios.js: node driver.js HOST FOLDER V8_FLAGS
// Each line of input is [name, argument]. Each line of output is {result} or {error}.
import { join } from "node:path";
import { createInterface } from "node:readline";
import { launchChromium } from "../tools/chromium.js";
import { serve } from "../tools/server.js";
import { useExample } from "./example.js";

const [host, folder, v8Flags] = process.argv.slice(2);

async function inNode() {
  const scenarios = await import("./scenarios.js");
  return { call: (name, argument) => scenarios[name](argument, (file) => join(folder, file)), close() {} };
}

async function inChromium() {
  const { origin } = await serve({ folders: { files: folder }, isolated: host.startsWith("isolated") });
  const browser = await launchChromium(v8Flags);
  const page = await browser.newPage();
  const faults = [];
  page.on("pageerror", (error) => faults.push(error.message));
  const requests = [];
  page.on("request", (request) => requests.push(request.url()));
  await page.goto(`${origin}/web/tools/blank.html`);

  const onPage = async ([name, argument]) =>
    (await import("/web/test/scenarios.js"))[name](argument, (file) => `/files/${file}`);
  const inWorker = (message) =>
    new Promise((resolve, reject) => {
      globalThis.worker ??= new Worker("/web/test/worker.js", { type: "module" });
      globalThis.worker.onmessage = ({ data }) => (data.error ? reject(data.error) : resolve(data.result));
      globalThis.worker.postMessage(message);
    });
  async function call(name, argument) {
    if (name === "requests") return requests;
    if (name === "useExample") return useExample(await browser.newPage(), origin, argument);
    const result = await page.evaluate(host.endsWith("worker") ? inWorker : onPage, [name, argument]);
    if (faults.length > 0) throw new Error(`uncaught in the page: ${faults.splice(0)}`);
    return result;
  }
  return { call, close: () => browser.close() };
}

const { call, close } = await (host === "node" ? inNode() : inChromium());
for await (const line of createInterface({ input: process.stdin })) {
  const answer = await call(...JSON.parse(line)).then(
    (result) => ({ result: result ?? null }),
    (error) => ({ error: error.message }),
  );
  console.log(JSON.stringify(answer));
}
await close();
