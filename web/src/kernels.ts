// Chooses among the binaries.
import type { Description } from "./plan.js";

export type Kernels = "simd128" | "relaxed" | "signed";

// A module that holds nothing but the type of a function of one v128.
const NEEDS_SIMD = Uint8Array.of(0, 97, 115, 109, 1, 0, 0, 0, 1, 5, 1, 96, 1, 123, 0);

// A module with one function, which adds four products of two bytes. They are arguments, so that only the engine can
// work out the sum.
// prettier-ignore
const PROBE = Uint8Array.of(
  0, 97, 115, 109, 1, 0, 0, 0,
  1, 7, 1, 96, 2, 127, 127, 1, 127, // A type: (i32, i32) -> i32.
  3, 2, 1, 0,                       // A function of that type,
  7, 7, 1, 3, 100, 111, 116, 0, 0,  // exported as "dot".
  10, 22, 1, 20, 0,
  32, 0, 253, 15,                   // i8x16.splat(weight)
  32, 1, 253, 15,                   // i8x16.splat(code)
  65, 0, 253, 17,                   // i32x4.splat(0)
  253, 147, 2,                      // i32x4.relaxed_dot_i8x16_i7x16_add_s
  253, 27, 0, 11,                   // i32x4.extract_lane 0
);

// Bundlers look for exactly these expressions.
export const binaryOf = (kernels: Kernels): URL =>
  ({
    simd128: new URL("./octavo-simd128.wasm", import.meta.url),
    relaxed: new URL("./octavo-relaxed.wasm", import.meta.url),
    signed: new URL("./octavo-signed.wasm", import.meta.url),
  })[kernels];

/** When the relaxed dot product is exact: on unsigned codes with all weights or 7-bit ones, or on signed codes. */
export type RelaxedDot = "all" | "seven-bit" | "signed" | "none";

/** With VNNI an engine gives the exact sum. Other x86 saturates pairs at 16 bits, and Arm takes the code as signed. */
export function classifyDot(dot: (weight: number, code: number) => number): RelaxedDot {
  const isExact = (weights: number[], codes: number[]) =>
    weights.every((weight) => codes.every((code) => dot(weight, code) === 4 * weight * code));
  if (isExact([127, -128], [255])) return "all";
  if (isExact([64, -64], [255])) return "seven-bit";
  return isExact([127, -128], [127, -1, -128]) ? "signed" : "none";
}

export function probeRelaxedDot(): RelaxedDot {
  if (!WebAssembly.validate(PROBE)) return "none";
  const { dot } = new WebAssembly.Instance(new WebAssembly.Module(PROBE)).exports;
  return classifyDot(dot as (weight: number, code: number) => number);
}

export function requireSimd(): void {
  if (typeof WebAssembly === "object" && WebAssembly.validate(NEEDS_SIMD)) return;
  throw new Error(
    "Octavo needs WebAssembly SIMD, which is missing or turned off here. " +
      "Use Chrome 91, Firefox 114, Safari 16.4, Node 20, or anything newer.",
  );
}

export function checkKernels(wanted: string): void {
  if (["auto", "simd128", "relaxed", "signed"].includes(wanted)) return;
  throw new TypeError(`kernels must be 'auto', 'simd128', 'relaxed' or 'signed', not '${wanted}'.`);
}

export function chooseKernels(wanted: Kernels | "auto", { sevenBitWeights, actions }: Description): Kernels {
  if (wanted === "simd128") return wanted;
  const dot = probeRelaxedDot();
  const isUnsigned = dot === "all" || (dot === "seven-bit" && sevenBitWeights);
  const exact = isUnsigned ? "relaxed" : dot === "signed" ? "signed" : "simd128";
  // Without VNNI the relaxed product is hardly faster, and only simd128 has Winograd's algorithm.
  const convolves = actions.some((action) => action.kind === "operator" && action.op === "Conv");
  if (wanted === "auto") return dot === "seven-bit" && convolves ? "simd128" : exact;
  if (wanted === exact) return exact;
  throw new Error("Here the relaxed dot product is missing, or would give this model wrong sums. Use kernels: 'auto'.");
}
