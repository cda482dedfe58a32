// All that differs between browsers and Node.

export const isNode = typeof process === "object" && process.release?.name === "node" && !("document" in globalThis);

interface NodeModules {
  "node:fs/promises": typeof import("node:fs/promises");
  "node:os": typeof import("node:os");
  "node:worker_threads": typeof import("node:worker_threads");
  "onnxruntime-web": unknown;
}

/** Bundlers cannot see these imports, which they would fail on or include. */
export const importInNode = <Name extends keyof NodeModules>(name: Name) =>
  import(/* webpackIgnore: true */ /* @vite-ignore */ name) as Promise<NodeModules[Name]>;

/** In Node, anything but an http, data or blob URL is a file. */
export async function request(location: string | URL, signal?: AbortSignal): Promise<Response> {
  const text = String(location);
  if (!isNode || /^(https?|data|blob):/.test(text)) return fetch(location, { signal });
  const { readFile } = await importInNode("node:fs/promises");
  const bytes = await readFile(text.startsWith("file:") ? new URL(text) : text, { signal });
  // Given the bytes themselves, a Response would copy them.
  const start = (stream: ReadableStreamDefaultController) => {
    stream.enqueue(bytes);
    stream.close();
  };
  return new Response(new ReadableStream({ start }));
}

// In Firefox, a worker that starts and ends workers of its own now and then stalls for good.
const isFirefoxWorker = () => !("document" in globalThis) && navigator.userAgent.includes("Firefox/");

/** A page can share memory with workers only if it is cross-origin isolated. */
export const canUseThreads = (): boolean =>
  isNode || (globalThis.crossOriginIsolated && typeof Worker === "function" && !isFirefoxWorker());

export async function countProcessors(): Promise<number> {
  return isNode ? (await importInNode("node:os")).availableParallelism() : navigator.hardwareConcurrency || 1;
}

/** A worker answers twice: when it has started, and when it has finished. */
export interface RunningWorker {
  finished(): Promise<unknown>;
  terminate(): unknown;
}

/** Sends the worker its one message. Rejects if it cannot start. */
export async function startWorker(message: unknown): Promise<RunningWorker> {
  if (isNode) {
    const threads = await importInNode("node:worker_threads");
    // Flags such as --input-type are for the main script, and would stop this one.
    const worker = new threads.Worker(new URL("./worker.js", import.meta.url), { workerData: message, execArgv: [] });
    const exit = new Promise((resolve) => worker.once("exit", resolve));
    await new Promise((resolve, reject) => worker.once("message", resolve).on("error", reject));
    worker.unref();
    return { finished: () => (worker.ref(), exit), terminate: () => worker.terminate() };
  }
  // Bundlers look for exactly this expression.
  const worker = new Worker(new URL("./worker.js", import.meta.url), { type: "module" });
  const answer = () => new Promise((resolve, reject) => Object.assign(worker, { onmessage: resolve, onerror: reject }));
  worker.postMessage(message);
  await answer();
  const finished = answer().catch(() => {});
  return { finished: () => finished, terminate: () => worker.terminate() };
}

/** The other end of `startWorker`. */
export async function onWorkerStart<T>(start: (message: T, answer: () => void) => void): Promise<void> {
  if (isNode) {
    const threads = await importInNode("node:worker_threads");
    start(threads.workerData as T, () => threads.parentPort?.postMessage(null));
  } else {
    onmessage = (event: MessageEvent<T>) => start(event.data, () => postMessage(null));
  }
}
