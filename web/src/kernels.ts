// Chooses between the two binaries.
import { readBytes } from "./platform.js";

export type Kernels = "simd128" | "relaxed";

// A module that holds nothing but the type of a function of one v128.
const NEEDS_SIMD = Uint8Array.of(0, 97, 115, 109, 1, 0, 0, 0, 1, 5, 1, 96, 1, 123, 0);

// Bundlers look for exactly these expressions.
export const binaryOf = (kernels: Kernels): URL =>
  kernels === "relaxed"
    ? new URL("./octavo-relaxed.wasm", import.meta.url)
    : new URL("./octavo-simd128.wasm", import.meta.url);

/** For which weights the relaxed dot product is exact, against all 8 bits of an unsigned code. */
export type ExactWeights = "all" | "seven-bit" | "none";

/** With VNNI an engine gives the exact sum. Other x86 saturates pairs at 16 bits, and Arm takes the code as signed. */
export async function probeRelaxedDot(): Promise<ExactWeights> {
  const probe = await readBytes(new URL("./probe.wasm", import.meta.url));
  if (!WebAssembly.validate(probe)) return "none";
  const dot = (await WebAssembly.instantiate(probe)).instance.exports.dot as (weight: number, code: number) => number;
  const isExact = (weight: number) => dot(weight, 255) === 4 * weight * 255;
  return [127, -128].every(isExact) ? "all" : [64, -64].every(isExact) ? "seven-bit" : "none";
}

export function requireSimd(): void {
  if (typeof WebAssembly === "object" && WebAssembly.validate(NEEDS_SIMD)) return;
  throw new Error(
    "Octavo needs WebAssembly SIMD, which is missing or turned off here. " +
      "Use Chrome 91, Firefox 114, Safari 16.4, Node 20, or anything newer.",
  );
}

let exactWeights: ExactWeights | undefined;

export async function chooseKernels(wanted: Kernels | "auto", sevenBitWeights: boolean): Promise<Kernels> {
  if (!["auto", "simd128", "relaxed"].includes(wanted)) {
    throw new TypeError(`kernels must be 'auto', 'simd128' or 'relaxed', not '${wanted}'.`);
  }
  if (wanted === "simd128") return wanted;
  exactWeights ??= await probeRelaxedDot();
  if (exactWeights === "all" || (exactWeights === "seven-bit" && sevenBitWeights)) return "relaxed";
  if (wanted === "auto") return "simd128";
  throw new Error("Here the relaxed dot product is missing, or would give this model wrong sums. Use kernels: 'auto'.");
}
