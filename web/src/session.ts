import { Engine } from "./engine.js";
import { checkFeeds, checkFetches } from "./feeds.js";
import type { Onnxruntime } from "./foreign.js";
import { chooseKernels, requireSimd, type Kernels } from "./kernels.js";
import { parsePlan, type Plan, type Port } from "./plan.js";
import { canUseThreads, countProcessors, readBytes } from "./platform.js";
import type { Tensor, TensorLike, TensorType } from "./tensor.js";
import { Walker } from "./walker.js";

export interface SessionOptions {
  /** By default half the processors, up to 4. A page that is not cross-origin isolated always gets 1. */
  intraOpNumThreads?: number;
  /** By default, `relaxed` where it is exact for this plan, and `simd128` elsewhere. */
  kernels?: Kernels | "auto";
  /** The onnxruntime-web module. By default it is imported, and only if the plan needs it. */
  onnxruntime?: Onnxruntime;
}

export interface ValueMetadata {
  readonly name: string;
  readonly isTensor: true;
  readonly type: TensorType;
  /** A string stands for a size that may vary. Empty if the rank is not known. */
  readonly shape: readonly (number | string)[];
}

export type Feeds = Readonly<Record<string, TensorLike>>;
export type Results = Record<string, Tensor>;
type Source = string | URL | ArrayBufferLike | Uint8Array;

const MOST_THREADS = 64;

async function loadPlan(source: Source): Promise<Plan> {
  if (typeof source === "string" || source instanceof URL) return parsePlan(await readBytes(source), String(source));
  if (typeof (source as Partial<ArrayBuffer> | null)?.byteLength !== "number") {
    throw new TypeError("The model must be a URL, a path, an ArrayBuffer or a Uint8Array.");
  }
  const bytes = ArrayBuffer.isView(source)
    ? new Uint8Array(source.buffer, source.byteOffset, source.byteLength)
    : new Uint8Array(source);
  return parsePlan(bytes, "The model");
}

async function chooseThreads(wanted: number): Promise<number> {
  if (!Number.isInteger(wanted) || wanted < 0 || wanted > MOST_THREADS) {
    throw new RangeError(`intraOpNumThreads must be a whole number from 0 to ${MOST_THREADS}, not ${wanted}.`);
  }
  if (!canUseThreads()) return 1;
  return wanted || Math.min(4, Math.ceil((await countProcessors()) / 2));
}

const describe = ({ name, type, dims }: Port): ValueMetadata => ({
  name,
  isTensor: true,
  type,
  shape: [...(dims ?? [])],
});

/** Runs a plan from `octavo optimize --target web`. It follows onnxruntime-web's class of the same name. */
export class InferenceSession {
  readonly inputNames: readonly string[];
  readonly outputNames: readonly string[];
  readonly inputMetadata: readonly ValueMetadata[];
  readonly outputMetadata: readonly ValueMetadata[];
  /** The binary that was chosen. */
  readonly kernels: Kernels;
  /** How many threads run Octavo's operators. */
  readonly threads: number;
  /** How many times a run calls onnxruntime-web. */
  readonly crossings: number;

  readonly #walker: Walker;
  readonly #required: Port[];
  readonly #optional: Port[];
  readonly #runs = new Set<Promise<unknown>>();
  #released?: Promise<void>;

  static async create(source: Source, options: SessionOptions = {}): Promise<InferenceSession> {
    requireSimd();
    const wanted = await chooseThreads(options.intraOpNumThreads ?? 0);
    const plan = await loadPlan(source);
    const kernels = await chooseKernels(options.kernels ?? "auto", plan.description.sevenBitWeights);
    const engine = await Engine.shared(kernels);
    return new InferenceSession(await Walker.open(engine, plan, await engine.growPool(wanted), options.onnxruntime));
  }

  private constructor(walker: Walker) {
    const { inputs, outputs, constants, actions } = walker.description;
    this.#walker = walker;
    this.#optional = inputs.filter((input) => constants.some(({ value }) => value === input.value));
    this.#required = inputs.filter((input) => !this.#optional.includes(input));
    this.inputNames = this.#required.map(({ name }) => name);
    this.outputNames = outputs.map(({ name }) => name);
    this.inputMetadata = this.#required.map(describe);
    this.outputMetadata = outputs.map(describe);
    this.kernels = walker.engine.kernels;
    this.threads = walker.threads;
    this.crossings = actions.filter(({ kind }) => kind === "graph").length;
  }

  /** The size of the WebAssembly memory that all sessions share. onnxruntime-web has its own. */
  get memoryBytes(): number {
    return this.#walker.engine.memory.buffer.byteLength;
  }

  /** Returns every output, or those named in `fetches`. Leave the feeds' data alone until it has settled. */
  async run(feeds: Feeds, fetches?: readonly string[]): Promise<Results> {
    if (this.#released) throw new Error("The session has been released. Create another.");
    const { outputs } = this.#walker.description;
    // In this place onnxruntime-web also takes run options, which mean nothing here.
    const ports = Array.isArray(fetches) ? checkFetches(outputs, fetches) : outputs;
    const run = this.#walker.run(checkFeeds(this.#required, this.#optional, feeds), ports);
    this.#runs.add(run);
    const tensors = await run.finally(() => this.#runs.delete(run));
    return Object.fromEntries(ports.map(({ name }, i) => [name, tensors[i]]));
  }

  /** Frees the weights for other sessions to use, once the runs under way have ended. */
  release(): Promise<void> {
    return (this.#released ??= Promise.allSettled(this.#runs).then(() => this.#walker.release()));
  }
}
