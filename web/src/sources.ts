// Gets a plan from whatever the caller has.
import { download, type Watcher } from "./download.js";
import { HEADER_BYTES, parseDescription, parsePlan, peekSizes, type Description, type Plan } from "./plan.js";

export type Source = string | URL | ArrayBufferLike | Uint8Array | Blob | Response | Promise<Response>;

/** In bytes of the plan, after any decompression. */
export interface Progress {
  loaded: number;
  total: number;
}

interface Listeners {
  signal?: AbortSignal;
  onProgress?: (progress: Progress) => void;
  /** Called as soon as the description has arrived, so that other downloads can start. It is not checked yet. */
  onDescription: (description: Description) => Promise<unknown>;
}

function watch({ signal, onProgress, onDescription }: Listeners): Watcher {
  let isDescribed = false;
  const onChunk: Watcher["onChunk"] = (loaded, head) => {
    const sizes = peekSizes(head(HEADER_BYTES));
    if (!sizes) return;
    onProgress?.({ loaded, total: sizes.total });
    const start = isDescribed ? undefined : head(HEADER_BYTES + sizes.description);
    if (!start) return;
    isDescribed = true;
    // Whatever fails here is tried again, and reported, once the whole plan has been checked.
    (async () => onDescription(parseDescription(start.subarray(HEADER_BYTES))))().catch(() => {});
  };
  return { signal, onChunk };
}

export async function loadPlan(given: Source, listeners: Listeners): Promise<Plan> {
  let source = await given;
  if (source instanceof Blob) source = new Response(source);
  if (typeof source === "string" || source instanceof URL || source instanceof Response) {
    const label = source instanceof Response ? source.url || "The model" : String(source);
    return parsePlan(await download(source, label, watch(listeners)), label);
  }
  if (typeof (source as Partial<ArrayBuffer> | null)?.byteLength !== "number") {
    throw new TypeError("The model must be a URL, a path, an ArrayBuffer, a Uint8Array, a Blob or a Response.");
  }
  const bytes = ArrayBuffer.isView(source)
    ? new Uint8Array(source.buffer, source.byteOffset, source.byteLength)
    : new Uint8Array(source);
  const plan = parsePlan(bytes, "The model");
  listeners.onProgress?.({ loaded: bytes.length, total: bytes.length });
  return plan;
}
