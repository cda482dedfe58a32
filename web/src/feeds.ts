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
    // Made afresh, since its array may have been transferred since.
    return new Tensor(port.type, feed.data as never, dims);
  } catch (cause) {
    throw new TypeError(`${input} is not a valid tensor. ${(cause as Error).message}`, { cause });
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

export function checkFetches(outputs: Port[], names: readonly string[]): Port[] {
  return names.map((name) => {
    const port = outputs.find((output) => output.name === name);
    if (!port) throw new TypeError(`The model has no output '${name}'. Choose from ${list(outputs)}.`);
    return port;
  });
}
