// Invents a feed from a session's metadata.
import { Tensor } from "octavo-web";

const sizeName = (input, axis) => input.shape[axis] || `${input.name}, axis ${axis}`;

/** The sizes that the model leaves open, each with a guess. A first axis is usually the batch. */
export function guessOpenSizes(inputs) {
  const guesses = new Map();
  for (const input of inputs) {
    input.shape.forEach((size, axis) => {
      if (typeof size === "string") guesses.set(sizeName(input, axis), axis === 0 ? 1 : 128);
    });
  }
  return guesses;
}

/** Floats are noise. Integers are 1, which suits token numbers and masks alike. */
export function inventFeed(inputs, sizes) {
  const invent = (input) => {
    const dims = input.shape.map((size, axis) => (typeof size === "string" ? sizes.get(sizeName(input, axis)) : size));
    const length = dims.reduce((product, size) => product * size, 1);
    const items = Array.from({ length }, () => (input.type.startsWith("float") ? Math.random() : 1));
    return [input.name, new Tensor(input.type, items, dims)];
  };
  return Object.fromEntries(inputs.map(invent));
}
