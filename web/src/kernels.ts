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

/** Whether the relaxed dot product is exact for unsigned times signed bytes. Engines may saturate, or take both as signed. */
export async function probeRelaxedDot(): Promise<boolean> {
  const probe = await readBytes(new URL("./probe.wasm", import.meta.url));
  if (!WebAssembly.validate(probe)) return false;
  const dot = (await WebAssembly.instantiate(probe)).instance.exports.dot as (weight: number, code: number) => number;
  return dot(127, 255) === 4 * 127 * 255 && dot(-128, 255) === 4 * -128 * 255;
}

let relaxedIsExact: boolean | undefined;

export async function chooseKernels(wanted: Kernels | "auto"): Promise<Kernels> {
  if (!["auto", "simd128", "relaxed"].includes(wanted)) {
    throw new TypeError(`kernels must be 'auto', 'simd128' or 'relaxed', not '${wanted}'.`);
  }
  if (typeof WebAssembly !== "object" || !WebAssembly.validate(NEEDS_SIMD)) {
    throw new Error(
      "Octavo needs WebAssembly SIMD, which is missing or turned off here. " +
        "Use Chrome 91, Firefox 114, Safari 16.4, Node 20, or anything newer.",
    );
  }
  if (wanted === "simd128") return wanted;
  relaxedIsExact ??= await probeRelaxedDot();
  if (wanted === "relaxed" && !relaxedIsExact) {
    throw new Error("The relaxed dot product is missing here, or would give wrong sums. Use kernels: 'auto'.");
  }
  return relaxedIsExact ? "relaxed" : "simd128";
}
