// All that differs between browsers and Node.

export const isNode = typeof process === "object" && process.release?.name === "node" && !("document" in globalThis);

/** In Node, anything but an http, data or blob URL is a file. */
export async function readBytes(location: string | URL): Promise<Uint8Array<ArrayBuffer>> {
  const text = String(location);
  try {
    if (isNode && !/^(https?|data|blob):/.test(text)) {
      const { readFile } = await import("node:fs/promises");
      return await readFile(text.startsWith("file:") ? new URL(text) : text);
    }
    const response = await fetch(location);
    if (!response.ok) throw new Error(`the server answered ${response.status}`);
    return new Uint8Array(await response.arrayBuffer());
  } catch (cause) {
    throw new Error(`Cannot read ${text} (${(cause as Error).message}). Check that the file is there.`, { cause });
  }
}

/** A page can share memory with workers only if it is cross-origin isolated. */
export const canUseThreads = (): boolean => isNode || (globalThis.crossOriginIsolated && typeof Worker === "function");

export async function countProcessors(): Promise<number> {
  return isNode ? (await import("node:os")).availableParallelism() : navigator.hardwareConcurrency || 1;
}

/** Sends the worker its one message, and waits for its answer. Rejects if it cannot start. */
export async function startWorker(message: unknown): Promise<void> {
  if (isNode) {
    const threads = await import("node:worker_threads");
    // Flags such as --input-type are for the main script, and would stop this one.
    const worker = new threads.Worker(new URL("./worker.js", import.meta.url), { workerData: message, execArgv: [] });
    await new Promise((resolve, reject) => worker.once("message", resolve).once("error", reject));
    worker.unref();
    return;
  }
  // Bundlers look for exactly this expression.
  const worker = new Worker(new URL("./worker.js", import.meta.url), { type: "module" });
  await new Promise((resolve, reject) => {
    worker.onmessage = resolve;
    worker.onerror = reject;
    worker.postMessage(message);
  });
}

/** The other end of `startWorker`. */
export async function onWorkerStart<T>(start: (message: T, answer: () => void) => void): Promise<void> {
  if (isNode) {
    const threads = await import("node:worker_threads");
    start(threads.workerData as T, () => threads.parentPort?.postMessage(null));
  } else {
    onmessage = (event: MessageEvent<T>) => start(event.data, () => postMessage(null));
  }
}
