// Checks what the caller gives `run`.
import type { Port } from "./plan.js";
import { Tensor, type TensorLike } from "./tensor.js";

const list = (ports: Port[]) => ports.map(({ name }) => `'${name}'`).join(", ");
const show = (dims: readonly (number | string)[]) => `[${dims.map((dim) => (dim === "" ? "?" : dim)).join(", ")}]`;

function checkFeed(port: Port, feed: Partial<TensorLike> | null): Tensor {
  const input = `Input '${port.name}'`;
  if (!feed?.type || !feed.data || !feed.dims) {
    throw new TypeError(`${input} must be a Tensor, as in new Tensor('${port.type}', data, dims).`);
  }
  if (feed.type !== port.type) throw new TypeError(`${input} must be ${port.type}, not ${feed.type}.`);
  const { dims } = feed;
  const fits = (size: number | string, axis: number) => typeof size === "string" || size === dims[axis];
  if (port.dims && !(port.dims.length === dims.length && port.dims.every(fits))) {
    throw new RangeError(`${input} must have dims ${show(port.dims)}, not ${show(dims)}.`);
  }
  try {
    // The constructor checks the length again, since the array may have been transferred to a worker in the meantime.
    return new Tensor(port.type, feed.data as never, dims);
  } catch (cause) {
    throw new TypeError(`${input} is not a valid tensor. ${(cause as Error).message}`, { cause });
  }
}

// Exporters write these for any size that has no name.
const PLACEHOLDER = /^(|\?|\*|-1|none|null|unk|unknown|dynamic)$/i;

/** Sizes of one name must be equal. Otherwise a size of 1 would be broadcast, and give a wrong answer in silence. */
export function checkSizeNames(inputs: Port[], feeds: Map<number, Tensor>): void {
  const seen = new Map<string, { size: number; place: string }>();
  for (const { name, value, dims } of inputs) {
    feeds.get(value)?.dims.forEach((size, axis) => {
      const sizeName = dims?.[axis];
      if (typeof sizeName !== "string" || PLACEHOLDER.test(sizeName)) return;
      const place = `${size} on axis ${axis} of '${name}'`;
      const first = seen.get(sizeName) ?? { size, place };
      seen.set(sizeName, first);
      if (first.size === size) return;
      throw new RangeError(
        `The size '${sizeName}' is ${first.place}, but ${place}. ` +
          "If the model means them to differ, create the session with checkSizeNames: false.",
      );
    });
  }
}

/** Returns the feeds by the numbers of their values. Those in `optional` have defaults. */
export function checkFeeds(inputs: Port[], optional: Port[], feeds: unknown): Map<number, Tensor> {
  if (typeof feeds !== "object" || feeds === null || Array.isArray(feeds) || feeds instanceof Tensor) {
    throw new TypeError(`The feeds must be an object with a Tensor for each of ${list(inputs)}.`);
  }
  const tensors = new Map<number, Tensor>();
  for (const [name, feed] of Object.entries(feeds)) {
    const port = [...inputs, ...optional].find((input) => input.name === name);
    if (!port) throw new TypeError(`The model has no input '${name}'. Feed ${list(inputs)}.`);
    tensors.set(port.value, checkFeed(port, feed as TensorLike));
  }
  const missing = inputs.filter(({ value }) => !tensors.has(value));
  if (missing.length > 0) throw new TypeError(`The feeds lack ${list(missing)}. Feed ${list(inputs)}.`);
  return tensors;
}

// In place of the fetches, onnxruntime-web also takes these, which mean nothing here.
const RUN_OPTIONS = ["logSeverityLevel", "logVerbosityLevel", "terminate", "tag", "extra"];

/** `fetches` is an array of names, or an object whose keys are the names. */
export function checkFetches(outputs: Port[], fetches: unknown): Port[] {
  if (fetches === undefined || fetches === null) return outputs;
  if (typeof fetches !== "object") throw new TypeError(`The fetches must be an array of names from ${list(outputs)}.`);
  const isOption = (key: string) => RUN_OPTIONS.includes(key) && !outputs.some(({ name }) => name === key);
  const isList = Symbol.iterator in fetches;
  const names = isList ? [...(fetches as string[])] : Object.keys(fetches).filter((key) => !isOption(key));
  if (!isList && names.length === 0) return outputs;
  return names.map((name) => {
    const port = outputs.find((output) => output.name === name);
    if (!port) throw new TypeError(`The model has no output '${name}'. Choose from ${list(outputs)}.`);
    return port;
  });
}
