// Imported before Transformers.js, this makes it run plans. What has no plan goes to onnxruntime-web.
import { runtime } from "./runtime.js";
import { env, Tensor as TransformersTensor } from "@huggingface/transformers";

import { importOnnxruntime, setThreads, toTensorsOf, type Onnxruntime } from "../foreign.js";
import { isPlan } from "../plan.js";
import { isNode, request } from "../platform.js";
import { InferenceSession, type Feeds } from "../session.js";
import type { TensorLike } from "../tensor.js";
import { forgetPlans, interceptModels, whenPlansAreStored } from "./files.js";
import { planFor, settings, warnOfMissingPlan } from "./settings.js";

export { configure, type Settings } from "./settings.js";

interface Session {
  readonly inputNames: readonly string[];
  readonly outputNames: readonly string[];
  run(feeds: Feeds): Promise<Record<string, TensorLike>>;
  release(): Promise<void>;
}
type Options = Record<string, unknown> & { intraOpNumThreads?: number };

if (env.backends.onnx.wasm !== runtime.env.wasm) {
  throw new Error("Import 'octavo-web/transformers' before '@huggingface/transformers', which has already loaded.");
}

// Transformers.js has its own copy of onnxruntime's class, and recognizes results by it.
const KnownTensor = new TransformersTensor("float32", [0], [1]).ort_tensor.constructor as Onnxruntime["Tensor"];

const threadsOf = (options: Options) =>
  options.intraOpNumThreads ?? settings.intraOpNumThreads ?? runtime.env.wasm.numThreads;

/** With the settings that the user made in `env.backends.onnx`. */
async function loadOnnxruntime(): Promise<Onnxruntime> {
  const onnxruntime = settings.onnxruntime ?? (await importOnnxruntime());
  const { wasm } = onnxruntime.env;
  // Once it has started, which gives it a thread count, its settings must stay.
  if (wasm.numThreads === undefined) Object.assign(wasm, runtime.env.wasm);
  return onnxruntime;
}

async function openPlan(plan: Uint8Array | Response, options: Options): Promise<Session> {
  const { kernels } = settings;
  const intraOpNumThreads = threadsOf(options);
  try {
    await whenPlansAreStored();
    // Published decoders often give one name to sizes that differ.
    return await InferenceSession.create(plan, { kernels, intraOpNumThreads, loadOnnxruntime, checkSizeNames: false });
  } catch (error) {
    await forgetPlans();
    throw error;
  }
}

async function openModel(model: Uint8Array | string, options: Options): Promise<Session> {
  const onnxruntime = await loadOnnxruntime();
  setThreads(onnxruntime, threadsOf(options));
  const session = await onnxruntime.InferenceSession.create(model, { ...options, executionProviders: ["wasm"] });
  return withRun(session as Session, (feeds) => session.run(toTensorsOf(onnxruntime.Tensor, feeds) as never));
}

/** In a browser `source` is a file's bytes. In Node it is the model's path. */
async function open(source: Uint8Array | string, options: Options): Promise<Session> {
  if (typeof source !== "string") return isPlan(source) ? openPlan(source, options) : openModel(source, options);
  const plan = await request(planFor(source)).catch((error: Error) => error);
  if (plan instanceof Response && plan.ok) return openPlan(plan, options);
  warnOfMissingPlan(source, plan instanceof Response ? `the server answered ${plan.status}` : plan.message);
  return openModel(source, options);
}

/** The same session, with all its properties, but for `run`. */
function withRun(session: Session, run: Session["run"]): Session {
  const get = (target: Session, key: keyof Session) => {
    if (key === "run") return run;
    return key === "release" ? () => target.release() : target[key];
  };
  return new Proxy(session, { get });
}

async function create(source: Uint8Array | string, options: Options = {}): Promise<Session> {
  const session = await open(source, options);
  return withRun(session, async (feeds) => toTensorsOf(KnownTensor, await session.run(feeds)));
}

Object.assign(runtime.InferenceSession, { create });
runtime.Tensor = KnownTensor;
if (!isNode) interceptModels();
