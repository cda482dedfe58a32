// The parts of a plan that run in onnxruntime-web.
import type { GraphAction } from "./plan.js";
import { importInNode, isNode } from "./platform.js";
import { Tensor, type TensorLike, type TensorType } from "./tensor.js";

interface OnnxruntimeSession {
  run(feeds: never): Promise<Record<string, TensorLike>>;
  release(): Promise<void>;
}

/** As much of the onnxruntime-web module as Octavo uses. */
export interface Onnxruntime {
  InferenceSession: { create(model: Uint8Array | string, options?: object): Promise<OnnxruntimeSession> };
  Tensor: new (type: never, data: never, dims: readonly number[]) => TensorLike;
  env: { wasm: { numThreads?: number; proxy?: boolean } };
}

// A model with no nodes, whose one input is its output.
const FLOAT_X = [9, 10, 1, 120, 18, 4, 10, 2, 8, 1];
const EMPTY_MODEL = [8, 7, 58, 25, 18, 1, 103, 90, ...FLOAT_X, 98, ...FLOAT_X, 66, 2, 16, 13];

export async function importOnnxruntime(): Promise<Onnxruntime> {
  try {
    // Only the full package runs in Node.
    if (isNode) return (await importInNode("onnxruntime-web")) as Onnxruntime;
    return await import("onnxruntime-web/wasm");
  } catch (cause) {
    throw new Error(
      "This model has nodes that run in onnxruntime-web, which could not be imported. Run 'npm install " +
        "onnxruntime-web', name 'onnxruntime-web/wasm' in the page's import map, or pass the module as the " +
        "'onnxruntime' option.",
      { cause },
    );
  }
}

/** onnxruntime-web has one pool for all its sessions, which it sizes when it starts. A size that the user set stays. */
export function setThreads(onnxruntime: Onnxruntime, threads: number | undefined): void {
  onnxruntime.env.wasm.numThreads ||= threads;
}

/** onnxruntime-web downloads its binary only when it opens a model. */
export async function startOnnxruntime(onnxruntime: Onnxruntime, threads: number): Promise<Onnxruntime> {
  setThreads(onnxruntime, threads);
  await (await onnxruntime.InferenceSession.create(Uint8Array.from(EMPTY_MODEL))).release();
  return onnxruntime;
}

/** Each copy of onnxruntime's code accepts only its own class. The data is shared. */
export function toTensorsOf(Class: Onnxruntime["Tensor"], tensors: Record<string, TensorLike>) {
  const convert = ({ type, data, dims }: TensorLike) => new Class(type as never, data as never, dims);
  return Object.fromEntries(Object.entries(tensors).map(([name, tensor]) => [name, convert(tensor)]));
}

export class ForeignGraph {
  private constructor(
    private readonly onnxruntime: Onnxruntime,
    private readonly session: OnnxruntimeSession,
    private readonly action: GraphAction,
  ) {}

  static async open(onnxruntime: Onnxruntime, action: GraphAction, graphs: Uint8Array): Promise<ForeignGraph> {
    // Copied, since onnxruntime-web's proxy worker takes the whole buffer away.
    const model = new Uint8Array(graphs.subarray(action.offset, action.offset + action.bytes));
    return new ForeignGraph(onnxruntime, await onnxruntime.InferenceSession.create(model), action);
  }

  async run(inputs: Tensor[]): Promise<Tensor[]> {
    const { inputNames, outputNames } = this.action;
    const { env, Tensor: Class } = this.onnxruntime;
    // The proxy worker takes its inputs' buffers away, and a later action or the caller may still need them.
    const lend = ({ type, data, dims }: Tensor) => ({ type, data: env.wasm.proxy ? data.slice() : data, dims });
    const feeds = Object.fromEntries(inputs.map((tensor, i) => [inputNames[i], lend(tensor)]));
    const results = await this.session.run(toTensorsOf(Class, feeds) as never);
    return outputNames
      .map((name) => results[name])
      .map(({ type, data, dims }) => new Tensor(type as TensorType, data as never, dims));
  }

  release(): Promise<void> {
    return this.session.release();
  }
}
