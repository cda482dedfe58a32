export { InferenceSession } from "./session.js";
export type { Feeds, Fetches, Results, SessionOptions, ValueMetadata } from "./session.js";
export type { Progress, Source } from "./sources.js";
export { Tensor } from "./tensor.js";
export type { DataTypeMap, TensorLike, TensorType } from "./tensor.js";
export type { Kernels } from "./kernels.js";
export type { Onnxruntime } from "./foreign.js";
