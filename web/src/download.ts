// Reads a file as it arrives, and says what came instead if it is not the one that was expected.
import { request } from "./platform.js";

export interface Watcher {
  signal?: AbortSignal;
  /** `head` gives the first bytes, or nothing while fewer have arrived. */
  onChunk?: (loaded: number, head: (count: number) => Uint8Array | undefined) => void;
}

const EXCERPT_BYTES = 200;

/** Copies, since TextDecoder refuses shared memory. */
export const textOf = (bytes: Uint8Array): string => new TextDecoder().decode(new Uint8Array(bytes));
const excerptOf = (bytes: Uint8Array) => textOf(bytes.subarray(0, EXCERPT_BYTES)).replace(/\s+/g, " ").trim();
const isJson = (text: string) => /^(\{ ?["}]|\[ ?[{"\]])/.test(text);

/** The end of a sentence about a file that should have been `wanted`, if it is one of the usual mistakes. */
export function explainWrongFile(bytes: Uint8Array, wanted: string): string | undefined {
  const text = excerptOf(bytes);
  if (bytes[0] === 0x1f && bytes[1] === 0x8b) {
    return "is compressed with gzip. Decompress it, or serve it with the header 'Content-Encoding: gzip'.";
  }
  if (text.startsWith("<")) return `is a web page, not ${wanted}. Check the address, and that the file is served.`;
  if (text.startsWith("version https://git-lfs")) return "is a Git LFS pointer. Fetch the file with 'git lfs pull'.";
  return isJson(text) ? `is JSON, not ${wanted}. It may be the server's error message: ${text}` : undefined;
}

/** Rejects as soon as the signal is aborted. The work itself goes on. */
export function unlessAborted<T>(work: Promise<T>, signal?: AbortSignal): Promise<T> {
  return new Promise((resolve, reject) => {
    const abort = () => reject(signal?.reason as Error);
    if (signal?.aborted) abort();
    signal?.addEventListener("abort", abort);
    void work.then(resolve, reject).finally(() => signal?.removeEventListener("abort", abort));
  });
}

function join(chunks: Uint8Array[], count: number): Uint8Array<ArrayBuffer> {
  if (chunks[0]?.length >= count) return chunks[0].subarray(0, count) as Uint8Array<ArrayBuffer>;
  const bytes = new Uint8Array(count);
  for (let i = 0, at = 0; at < count; at += chunks[i++].length) bytes.set(chunks[i].subarray(0, count - at), at);
  return bytes;
}

async function respond(source: string | URL | Response, signal?: AbortSignal): Promise<Response> {
  const response = source instanceof Response ? source : await request(source, signal);
  if (response.bodyUsed) throw new Error("its body has already been read");
  if (response.ok) return response;
  const body = excerptOf(new Uint8Array(await response.arrayBuffer()));
  throw new Error(`the server answered ${response.status}${isJson(body) ? ` with ${body}` : ""}`);
}

export async function download(
  source: string | URL | Response,
  label: string,
  { signal, onChunk }: Watcher = {},
): Promise<Uint8Array<ArrayBuffer>> {
  const explain = (cause: Error): never => {
    signal?.throwIfAborted();
    throw new Error(`Cannot read ${label} (${cause.message}). Check that the file is there.`, { cause });
  };
  const reader = (await respond(source, signal).catch(explain)).body?.getReader();
  const chunks: Uint8Array[] = [];
  let loaded = 0;
  try {
    for (;;) {
      const chunk = reader && (await unlessAborted(reader.read(), signal).catch(explain)).value;
      if (!chunk) return join(chunks, loaded);
      chunks.push(chunk);
      loaded += chunk.length;
      onChunk?.(loaded, (count) => (count <= loaded ? join(chunks, count) : undefined));
    }
  } finally {
    reader?.cancel().catch(() => {});
  }
}
