// Tensors as JSON, to and from Python: {type, dims, base64}.
import { Tensor } from "../dist/index.js";

export const mapValues = (object, change) =>
  Object.fromEntries(Object.entries(object).map(([key, value]) => [key, change(value)]));

export function decode({ type, dims, base64 }) {
  const { buffer } = Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));
  const Items = type === "float16" ? Uint16Array : new Tensor(type, []).data.constructor;
  return new Tensor(type, new Items(buffer), dims);
}

export function encode({ type, dims, data }) {
  const bytes = new Uint8Array(data.buffer, data.byteOffset, data.byteLength);
  return { type, dims, base64: btoa(Array.from(bytes, (byte) => String.fromCharCode(byte)).join("")) };
}
