// What Transformers.js takes for onnxruntime. It looks for this when it loads, so this module must load first.
import { Tensor } from "../tensor.js";

export const runtime = {
  // index.ts completes these two, once Transformers.js has loaded.
  InferenceSession: {},
  Tensor: Tensor as unknown,
  // Users know it as `env.backends.onnx`. With no `versions`, Transformers.js downloads no onnxruntime-web ahead.
  env: { wasm: {} as { numThreads?: number } },
};

Object.assign(globalThis, { [Symbol.for("onnxruntime")]: runtime });
