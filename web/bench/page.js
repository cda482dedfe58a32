// The benchmark's half in the browser.
import { InferenceSession } from "../dist/index.js";
import { probeRelaxedDot } from "../dist/kernels.js";
import { timeInTurns } from "../example/timing.js";
import { decode, mapValues } from "../tools/tensors.js";

async function loadCase(name) {
  const parts = await (await fetch(`/prepared/${name}.json`)).json();
  return mapValues(parts, (tensors) => mapValues(tensors, decode));
}

/** Signal to noise of the worst output. */
function decibels(truth, answer) {
  const ofOutput = ([name, { data }]) => {
    const signal = data.reduce((sum, x) => sum + x ** 2, 0);
    const noise = data.reduce((sum, x, i) => sum + (x - answer[name].data[i]) ** 2, 0);
    return 10 * Math.log10(signal / noise);
  };
  return Math.min(...Object.entries(truth).map(ofOutput));
}

async function openStock(url, feed, threads) {
  const ort = await import("onnxruntime-web/wasm");
  ort.env.wasm.numThreads = threads;
  const session = await ort.InferenceSession.create(url);
  const stockFeed = mapValues(feed, ({ type, data, dims }) => new ort.Tensor(type, data, dims));
  return { run: () => session.run(stockFeed) };
}

async function openOctavo(name, kernels, feed, threads) {
  const options = { intraOpNumThreads: threads, kernels };
  const session = await InferenceSession.create(`/prepared/${name}.octavo`, options);
  return { run: () => session.run(feed), crossings: session.crossings };
}

const open = (engine, name, feed, threads) =>
  engine === "float" || engine === "quantized"
    ? openStock(`/workloads/${name}/${engine === "float" ? "float" : "model"}.onnx`, feed, threads)
    : openOctavo(name, engine, feed, threads);

export const probe = probeRelaxedDot;

/** For a page that has loaded nothing yet. */
export async function timeFirstAnswer({ engine, name, threads }) {
  const { feed } = await loadCase(name);
  const start = performance.now();
  await (await open(engine, name, feed, threads)).run();
  return performance.now() - start;
}

/** Times `simd128`, and the binary that a session would choose. */
export async function compare({ name, threads, rounds }) {
  const { kernels } = await InferenceSession.create(`/prepared/${name}.octavo`, { intraOpNumThreads: 1 });
  const engines = [...new Set(["float", "quantized", kernels, "simd128"])];
  const { feed, truth, native } = await loadCase(name);
  const opened = [];
  for (const engine of engines) opened.push(await open(engine, name, feed, threads));
  const times = await timeInTurns(
    opened.map(({ run }) => run),
    rounds,
  );
  const results = {};
  for (const [i, { run, crossings }] of opened.entries()) {
    results[engines[i]] = { ms: times[i], db: decibels(truth, await run()), crossings };
  }
  return { results, nativeDb: decibels(truth, native) };
}
