// Times onnxruntime-web and Octavo's binaries in headless Chromium. docs/web.md explains the columns.
import { execFileSync } from "node:child_process";
import { mkdtempSync, rmSync } from "node:fs";
import { cpus, tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { fileURLToPath } from "node:url";
import { parseArgs } from "node:util";
import { launchChromium } from "../tools/browsers.js";
import { serve } from "../tools/server.js";

const USAGE = "usage: node bench/main.js WORKLOADS [NAME...] [--rounds 20] [--threads 1] [--v8-flags=FLAGS]";
const WORKLOADS = ["encoder-dynamic", "minilm-dynamic", "whisper-encoder", "matting-qdq", "unet-qdq"];
const LABELS = {
  float: "onnxruntime-web float",
  quantized: "onnxruntime-web quantized",
  relaxed: "Octavo relaxed",
  signed: "Octavo signed",
  simd128: "Octavo SIMD128",
};

const text = (value) => ({ type: "string", default: value });
const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: { rounds: text("20"), threads: text("1"), "v8-flags": text("") },
});
const [folder, ...chosen] = positionals;
const [rounds, threads] = [Number(values.rounds), Number(values.threads)];
if (!folder || !(rounds >= 1 && threads >= 1)) {
  console.error(USAGE);
  process.exit(2);
}

const workloads = resolve(process.env.INIT_CWD ?? "", folder);
const prepared = mkdtempSync(join(tmpdir(), "octavo-bench-"));
process.on("exit", () => rmSync(prepared, { recursive: true }));
const { origin, server } = await serve({ folders: { workloads, prepared }, isolated: threads > 1 });
const browser = await launchChromium(values["v8-flags"]);

let served = 0;
server.prependListener("request", ({ url, socket }, response) => {
  if (/^\/web\/(bench|example|tools)\/|\.json$/.test(url)) return; // The benchmark's own files.
  const before = socket.bytesWritten;
  response.on("finish", () => (served += socket.bytesWritten - before));
});

/** Calls a function of page.js, in a page with an empty cache. */
async function inNewPage(call, argument) {
  const context = await browser.createBrowserContext();
  const page = await context.newPage();
  await page.goto(`${origin}/web/tools/blank.html`);
  const evaluate = async ([call, argument]) => (await import("/web/bench/page.js"))[call](argument);
  return page.evaluate(evaluate, [call, argument]).finally(() => context.close());
}

async function report(name) {
  const script = fileURLToPath(new URL("prepare.py", import.meta.url));
  execFileSync("python", [script, join(workloads, name), prepared], { stdio: "inherit" });
  const { results, nativeDb } = await inNewPage("compare", { name, threads, rounds });
  const stock = Math.min(results.float.ms, results.quantized.ms);
  console.log(`\n${name}: native Octavo has ${nativeDb.toFixed(2)} dB\n`);
  console.log(
    "| engine | ms | speed-up | dB | crossings | download, MB | first answer, ms |\n|---|---|---|---|---|---|---|",
  );
  for (const [engine, { ms, db, crossings }] of Object.entries(results)) {
    served = 0;
    const first = await inNewPage("timeFirstAnswer", { engine, name, threads });
    const speed = [ms.toFixed(1), `${(stock / ms).toFixed(2)}×`];
    const start = [(served / 1e6).toFixed(1), first.toFixed(0)];
    console.log(`| ${[LABELS[engine], ...speed, db.toFixed(2), crossings ?? "", ...start].join(" | ")} |`);
  }
}

try {
  const exact = await inNewPage("probe");
  console.log(`${cpus()[0].model}, ${await browser.version()}, ${threads} thread(s), medians of ${rounds}`);
  console.log(`Weights for which the relaxed dot product is exact here: ${exact}`);
  for (const name of chosen.length > 0 ? chosen : WORKLOADS) await report(name);
} finally {
  await browser.close();
}
