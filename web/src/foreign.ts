// The parts of a plan that run in onnxruntime-web.
import type { GraphAction } from "./plan.js";
import { isNode } from "./platform.js";
import { Tensor, type TensorLike, type TensorType } from "./tensor.js";

interface OnnxruntimeSession {
  run(feeds: never): Promise<Record<string, TensorLike>>;
  release(): Promise<void>;
}

/** As much of the onnxruntime-web module as Octavo uses. */
export interface Onnxruntime {
  InferenceSession: { create(model: Uint8Array): Promise<OnnxruntimeSession> };
  Tensor: new (type: never, data: never, dims: readonly number[]) => unknown;
}

export async function importOnnxruntime(): Promise<Onnxruntime> {
  try {
    // Only the full package runs in Node. Named indirectly, it stays out of bundles, whose size it would double.
    const full = "onnxruntime-web";
    if (isNode) return (await import(/* webpackIgnore: true */ /* @vite-ignore */ full)) as Onnxruntime;
    return await import("onnxruntime-web/wasm");
  } catch (cause) {
    throw new Error(
      "This plan has nodes that run in onnxruntime-web, which could not be imported. Install it, name " +
        "'onnxruntime-web/wasm' in the page's import map, or pass the module as the 'onnxruntime' option.",
      { cause },
    );
  }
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
    const feeds = inputs.map(({ type, data, dims }, i) => [
      inputNames[i],
      new this.onnxruntime.Tensor(type as never, data as never, dims),
    ]);
    const results = await this.session.run(Object.fromEntries(feeds) as never);
    return outputNames
      .map((name) => results[name])
      .map(({ type, data, dims }) => new Tensor(type as TensorType, data as never, dims));
  }

  release(): Promise<void> {
    return this.session.release();
  }
}
