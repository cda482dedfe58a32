import { unlessAborted } from "./download.js";
import { Engine } from "./engine.js";
import { checkFeeds, checkFetches, checkSizeNames } from "./feeds.js";
import { importOnnxruntime, startOnnxruntime, type Onnxruntime } from "./foreign.js";
import { checkKernels, chooseKernels, requireSimd, type Kernels } from "./kernels.js";
import type { Description, Plan, Port } from "./plan.js";
import { canUseThreads, countProcessors } from "./platform.js";
import { loadPlan, type Progress, type Source } from "./sources.js";
import type { Tensor, TensorLike, TensorType } from "./tensor.js";
import { Walker } from "./walker.js";

export interface SessionOptions {
  /** By default half the processors, up to 4. A page that is not cross-origin isolated always gets 1. */
  intraOpNumThreads?: number;
  /** By default, the fastest binary that is exact here for this plan. */
  kernels?: Kernels | "auto";
  /** The onnxruntime-web module. By default it is imported, and only if the plan needs it. */
  onnxruntime?: Onnxruntime;
  /** @internal Replaces the import. */
  loadOnnxruntime?: () => Promise<Onnxruntime>;
  /** Called as the plan arrives. */
  onProgress?: (progress: Progress) => void;
  /** Stops the download. `create` then rejects with the signal's reason. */
  signal?: AbortSignal;
  /** Whether `run` refuses feeds in which one size name has two values. By default it does. */
  checkSizeNames?: boolean;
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
export type Fetches = readonly string[] | Readonly<Record<string, unknown>>;

const MOST_THREADS = 64;

async function chooseThreads(wanted: number): Promise<number> {
  if (!Number.isInteger(wanted) || wanted < 0 || wanted > MOST_THREADS) {
    throw new RangeError(`intraOpNumThreads must be a whole number from 0 to ${MOST_THREADS}, not ${wanted}.`);
  }
  if (!canUseThreads()) return 1;
  return wanted || Math.min(4, Math.ceil((await countProcessors()) / 2));
}

/** Loads the plan, and beside it the runtimes that its description asks for. */
async function loadAll(
  source: Source,
  options: SessionOptions,
  threads: number,
): Promise<[Plan, Engine, Onnxruntime?]> {
  const { signal, onProgress, kernels = "auto", loadOnnxruntime = importOnnxruntime } = options;
  const start = async () => startOnnxruntime(options.onnxruntime ?? (await loadOnnxruntime()), threads);
  let onnxruntime: Promise<Onnxruntime> | undefined;
  const loadRuntimes = (description: Description) =>
    Promise.all([
      Engine.shared(chooseKernels(kernels, description)),
      description.actions.some(({ kind }) => kind === "graph") ? (onnxruntime ??= start()) : undefined,
    ]);
  const plan = await loadPlan(source, { signal, onProgress, onDescription: loadRuntimes });
  return [plan, ...(await loadRuntimes(plan.description))];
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
  readonly #close: () => Promise<void>;
  readonly #checksSizeNames: boolean;
  readonly #required: Port[];
  readonly #optional: Port[];
  readonly #runs = new Set<Promise<unknown>>();
  #released?: Promise<void>;

  static async create(source: Source, options: SessionOptions = {}): Promise<InferenceSession> {
    requireSimd();
    checkKernels(options.kernels ?? "auto");
    const wanted = await chooseThreads(options.intraOpNumThreads ?? 0);
    const [plan, engine, onnxruntime] = await unlessAborted(loadAll(source, options, wanted), options.signal);
    let walker: Walker | undefined;
    const close = async () => {
      await walker?.release();
      await engine.pool.giveUp(wanted);
    };
    try {
      walker = await Walker.open(engine, plan, await engine.pool.claim(wanted), onnxruntime);
      options.signal?.throwIfAborted();
      return new InferenceSession(walker, close, options.checkSizeNames ?? true);
    } catch (error) {
      await close();
      throw error;
    }
  }

  private constructor(walker: Walker, close: () => Promise<void>, checksSizeNames: boolean) {
    const { inputs, outputs, constants, actions } = walker.description;
    this.#walker = walker;
    this.#close = close;
    this.#checksSizeNames = checksSizeNames;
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
  async run(feeds: Feeds, fetches?: Fetches): Promise<Results> {
    if (this.#released) throw new Error("The session has been released. Create another.");
    const { inputs, outputs } = this.#walker.description;
    const ports = checkFetches(outputs, fetches);
    const given = checkFeeds(this.#required, this.#optional, feeds);
    if (this.#checksSizeNames) checkSizeNames(inputs, given);
    const run = this.#walker.run(given, ports);
    this.#runs.add(run);
    const tensors = await run.finally(() => this.#runs.delete(run));
    return Object.fromEntries(ports.map(({ name }, i) => [name, tensors[i]]));
  }

  /** Once the runs under way have ended, frees the weights and ends the workers that no other session needs. */
  release(): Promise<void> {
    return (this.#released ??= Promise.allSettled(this.#runs).then(this.#close));
  }
}
