import type { SessionOptions } from "../session.js";

export interface Settings extends Pick<SessionOptions, "intraOpNumThreads" | "kernels" | "onnxruntime"> {
  /** Where the plan for an ONNX file is. By default it lies beside the file, and ends in `.octavo`. */
  locatePlan?: (modelFile: string) => string | URL | undefined;
}

export const settings: Settings = {};

/** Applies to the models that are loaded afterwards. */
export function configure(changes: Settings): void {
  Object.assign(settings, changes);
}

export const planFor = (modelFile: string): string =>
  String(settings.locatePlan?.(modelFile) ?? modelFile.replace(/\.onnx$/, ".octavo"));

const warned = new Set<string>();

export function warnOfMissingPlan(modelFile: string, cause: string): void {
  if (warned.has(modelFile)) return;
  warned.add(modelFile);
  console.warn(
    `octavo-web: there is no plan at ${planFor(modelFile)} (${cause}), so ${modelFile} runs in onnxruntime-web. ` +
      "Make one with 'octavo optimize --target web'.",
  );
}
