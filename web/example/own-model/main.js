import { InferenceSession } from "octavo-web";
import * as ort from "onnxruntime-web/wasm";
import { guessOpenSizes, inventFeed } from "./inputs.js";
import { timeInTurns } from "../timing.js";
import { element, find, showTimes } from "../view.js";

const ROUNDS = 15;
const form = find("form");
const fileOf = (name) => form.elements[name].files[0];

let session;
let sizeFields = new Map();

/** Locks the form while `work` runs, and shows what it returns or throws. */
async function whileBusy(status, work) {
  for (const control of form.elements) control.disabled = true;
  find("#status").textContent = status;
  find("#error").textContent = "";
  find("table").hidden = true;
  try {
    find("#status").textContent = await work();
  } catch (error) {
    find("#status").textContent = "";
    find("#error").textContent = error.message ?? String(error);
  }
  for (const control of form.elements) control.disabled = false;
  find("button").disabled = !session;
}

async function openPlan() {
  await session?.release();
  session = undefined;
  find("fieldset").hidden = true;
  if (!fileOf("octavo")) return "Choose a plan.";
  // The same number of threads for both. onnxruntime-web reads this once, when it starts.
  const threads = crossOriginIsolated ? Math.min(4, navigator.hardwareConcurrency) : 1;
  ort.env.wasm.numThreads = threads;
  session = await InferenceSession.create(fileOf("octavo"), { intraOpNumThreads: threads });

  const field = (value) => element("input", { type: "number", min: 1, required: true, value });
  sizeFields = new Map([...guessOpenSizes(session.inputMetadata)].map(([name, guess]) => [name, field(guess)]));
  find("#sizes").replaceChildren(...[...sizeFields].map(([name, input]) => element("label", {}, name, input)));
  find("fieldset").hidden = sizeFields.size === 0;
  return `Ready. Inputs: ${session.inputNames.join(", ")}.`;
}

async function measure() {
  const sizes = new Map([...sizeFields].map(([name, input]) => [name, input.valueAsNumber]));
  const feed = inventFeed(session.inputMetadata, sizes);
  const stockFeed = Object.fromEntries(
    Object.entries(feed).map(([name, { type, data, dims }]) => [name, new ort.Tensor(type, data, dims)]),
  );
  const rows = [
    { label: "onnxruntime-web, float", file: fileOf("float") },
    { label: "onnxruntime-web, quantized", file: fileOf("stock") },
  ].filter(({ file }) => file);
  const peers = [];
  try {
    for (const { file } of rows) peers.push(await ort.InferenceSession.create(await file.arrayBuffer()));
    const runs = [...peers.map((peer) => () => peer.run(stockFeed)), () => session.run(feed)];
    const shown = [...rows, { label: "Octavo", file: fileOf("octavo") }];
    showTimes(
      shown.map(({ label, file }) => ({ label, file: file.name })),
      await timeInTurns(runs, ROUNDS),
    );
  } finally {
    for (const peer of peers) await peer.release();
  }
  const threads = `${session.threads}${crossOriginIsolated ? "" : " (the page is not cross-origin isolated)"}`;
  return `Medians of ${ROUNDS} runs. Kernels: ${session.kernels}. Threads: ${threads}.`;
}

form.elements.octavo.addEventListener("change", () => whileBusy("Loading…", openPlan));
form.addEventListener("submit", (event) => {
  event.preventDefault();
  whileBusy("Measuring…", measure);
});
