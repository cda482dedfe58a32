// Uses of the package, the same in Node, a page and a worker. `locate` gives a file's path or URL.
import { InferenceSession, Tensor } from "../dist/index.js";
import { classifyDot, probeRelaxedDot } from "../dist/kernels.js";
import { isNode, request } from "../dist/platform.js";
import { decode, encode, mapValues } from "../tools/tensors.js";

async function using(source, options, work) {
  const session = await InferenceSession.create(source, options);
  return work(session).finally(() => session.release());
}

const answer = async (session, feed, fetches) => mapValues(await session.run(mapValues(feed, decode), fetches), encode);

export const probe = async () => probeRelaxedDot();

/** What the probe makes of the ways in which engines compute the relaxed dot product. */
export async function probeModels() {
  const wrap = (x, bits) => (x << (32 - bits)) >> (32 - bits);
  const saturate = (x) => Math.max(-32768, Math.min(32767, x));
  const pairs = {
    vpdpbusd: (weight, code) => 2 * weight * (code & 255),
    vpmaddubsw: (weight, code) => saturate(2 * weight * (code & 255)),
    sdot: (weight, code) => 2 * weight * wrap(code, 8),
    "smull and addp": (weight, code) => wrap(2 * weight * wrap(code, 8), 16),
    "saturating signed": (weight, code) => saturate(2 * weight * wrap(code, 8)),
  };
  return mapValues(pairs, (pair) => classifyDot((weight, code) => 2 * pair(weight, code)));
}

/** From now on the page acts as one on Arm would: the probe finds a signed product, and gets a binary that models it. */
export async function pretendSigned({ binary }, locate) {
  const { fetch } = globalThis;
  globalThis.fetch = (url, init) => fetch(String(url).endsWith("octavo-signed.wasm") ? locate(binary) : url, init);
  const dot = (weight, code) => 4 * weight * ((code << 24) >> 24);
  const construct = (Instance, given) => (given.length === 1 ? { exports: { dot } } : new Instance(...given));
  WebAssembly.Instance = new Proxy(WebAssembly.Instance, { construct });
}

export const run = ({ plan, feeds, options, fetches }, locate) =>
  using(locate(plan), options, async (session) => {
    const answers = [];
    for (const feed of feeds) answers.push(await answer(session, feed, fetches));
    return { ...session, answers };
  });

const readBytes = async (location) => new Uint8Array(await (await request(location)).arrayBuffer());

/** A response whose body comes in pieces. `between` is awaited before each piece but the first. */
function trickle(bytes, size, between = () => {}, cancel = () => {}) {
  let at = 0;
  async function pull(stream) {
    if (at > 0) await between(at);
    if (at >= bytes.length) return stream.close();
    stream.enqueue(bytes.slice(at, (at += size)));
  }
  return new Response(new ReadableStream({ pull, cancel }));
}

/** For each kind of source, the answer and the progress that was reported. */
export async function runFromSources({ plan, feed }, locate) {
  const bytes = await readBytes(locate(plan));
  const shifted = new Uint8Array(bytes.length + 3);
  shifted.set(bytes, 3);
  const sources = [bytes.buffer, shifted.subarray(3), new Blob([bytes]), request(locate(plan)), locate(plan)];
  return Promise.all(
    [...sources, trickle(bytes, 50)].map(async (source) => {
      const progress = [];
      const onProgress = ({ loaded, total }) => progress.push([loaded, total]);
      return { answer: await using(source, { onProgress }, (session) => answer(session, feed)), progress };
    }),
  );
}

/** Holds the plan's last bytes back until the page has downloaded files with these endings, and so may never end. */
export async function openSlowly({ plan, endings }, locate) {
  const bytes = await readBytes(locate(plan));
  const hasArrived = (ending) => performance.getEntriesByType("resource").some(({ name }) => name.endsWith(ending));
  async function wait() {
    while (!endings.every(hasArrived)) await new Promise((resolve) => setTimeout(resolve, 10));
  }
  return using(trickle(bytes, bytes.length - 1, wait), { kernels: "simd128" }, async (session) => session.crossings);
}

/** Aborts before the start, and in a download that has stalled. */
export async function abort({ plan }, locate) {
  const failure = (source, options) => InferenceSession.create(source, options).catch((error) => error.name ?? error);
  const controller = new AbortController();
  let cancel;
  const cancelled = new Promise((resolve) => (cancel = resolve));
  const stalled = trickle(await readBytes(locate(plan)), 100, () => new Promise(() => {}), cancel);
  const reasons = [
    await failure(locate(plan), { signal: AbortSignal.abort() }),
    await failure(stalled, { signal: controller.signal, onProgress: () => controller.abort("the user left") }),
  ];
  await cancelled;
  return reasons;
}

export const openResponse = ({ body, status }) => InferenceSession.create(new Response(body, { status }));

/** How many workers are alive after each change of the sessions. */
export async function countWorkers({ plan, feed }, locate) {
  const { prototype } = isNode ? (await import("node:worker_threads")).Worker : Worker;
  const alive = new Set();
  const { terminate, unref, postMessage } = prototype;
  const start = isNode ? { unref } : { postMessage };
  const watch = (method, note) =>
    function (...given) {
      note(this);
      return method.apply(this, given);
    };
  Object.assign(
    prototype,
    mapValues(start, (method) => watch(method, (worker) => alive.add(worker))),
  );
  prototype.terminate = watch(terminate, (worker) => alive.delete(worker));
  const counts = [];
  const counted = (change) => change.finally(() => counts.push(alive.size));
  const open = (intraOpNumThreads) => counted(InferenceSession.create(locate(plan), { intraOpNumThreads }));
  const [two, four] = [await open(2), await open(4)];
  const answers = [await answer(four, feed)];
  await counted(four.release());
  answers.push(await answer(two, feed));
  await counted(two.release());
  const three = await open(3);
  answers.push(await answer(three, feed));
  await counted(three.release());
  Object.assign(prototype, start, { terminate });
  return { counts, answers };
}

/** In a page that has not started onnxruntime-web. Runs the same tensors twice. */
export async function runWithSettings({ plan, feed, options, wasm }, locate) {
  const { env } = await import("onnxruntime-web/wasm");
  Object.assign(env.wasm, wasm);
  const tensors = mapValues(feed, decode);
  return using(locate(plan), options, async (session) => {
    await session.run(tensors);
    return { answer: mapValues(await session.run(tensors), encode), threads: env.wasm.numThreads };
  });
}

/** Starts every run of every session at once, and asks for their release before any has ended. */
export async function overlap({ cases, options }, locate) {
  const sessions = await Promise.all(cases.map(({ plan }) => InferenceSession.create(locate(plan), options)));
  const runs = cases.map(({ feeds }, i) => Promise.all(feeds.map((feed) => answer(sessions[i], feed))));
  await Promise.all(sessions.map((session) => session.release()));
  return Promise.all(runs);
}

/** The memory's size after each round. A round opens a session and runs the feeds in turn, some of which may fail. */
export async function watchMemory({ plan, feeds, rounds, runs, options }, locate) {
  const tensors = feeds.map((feed) => mapValues(feed, decode));
  const sizes = [];
  let failures = 0;
  for (let round = 0; round < rounds; round++) {
    await using(locate(plan), options, async (session) => {
      for (let i = 0; i < runs; i++) await session.run(tensors[i % tensors.length]).catch(() => failures++);
      sizes.push(session.memoryBytes);
    });
  }
  return { sizes, failures };
}

/** For a model that takes `x`, float32 [batch, 8]. Returns each mistake's message. */
export const makeMistakes = ({ plan }, locate) =>
  using(locate(plan), {}, async (session) => {
    const x = new Tensor(new Float32Array(8), [1, 8]);
    const mistakes = {
      noFeeds: () => session.run(),
      bareTensor: () => session.run(x),
      missing: () => session.run({}),
      unknown: () => session.run({ x, y: x }),
      bareArray: () => session.run({ x: x.data }),
      type: () => session.run({ x: new Tensor("int64", [1, 2, 3, 4, 5, 6, 7, 8], [1, 8]) }),
      rank: () => session.run({ x: x.reshape([8]) }),
      size: () => session.run({ x: x.reshape([2, 4]) }),
      shortData: () => session.run({ x: { ...x, dims: [2, 8] } }),
      array: () => new Tensor("float32", new Float64Array(8)),
      dims: () => new Tensor("float32", [], [-1]),
      fetch: () => session.run({ x }, ["z"]),
      fetchByKey: () => session.run({ x }, { z: null }),
      fetchAsText: () => session.run({ x }, "z"),
      runOptions: () => session.run({ x }, { tag: "first" }),
      source: () => InferenceSession.create(42),
      threads: () => InferenceSession.create(locate(plan), { intraOpNumThreads: 1.5 }),
      kernels: () => InferenceSession.create(locate(plan), { kernels: "avx2" }),
      none: () => session.run({ x }),
      released: () => session.release().then(() => session.run({ x })),
    };
    const messages = {};
    for (const [name, mistake] of Object.entries(mistakes)) {
      messages[name] = await Promise.resolve()
        .then(mistake)
        .then(
          () => null,
          (error) => error.message,
        );
    }
    return messages;
  });

/** Whether the first answer and the feed are left alone by a later run, and by a change to its answer. */
export const keepsArraysApart = ({ plan, feeds }, locate) =>
  using(locate(plan), {}, async (session) => {
    const [first, second] = feeds.map((feed) => mapValues(feed, decode));
    const kept = await session.run(first);
    const snapshot = () => JSON.stringify([kept, second].map((tensors) => mapValues(tensors, encode)));
    const before = snapshot();
    for (const { data } of Object.values(await session.run(second))) data.fill(7);
    return snapshot() === before;
  });

/** V8 has no flag for it, so this hides the feature as an old engine would: by failing validation. */
export async function openWithoutSimd({ plan }, locate) {
  const { validate } = WebAssembly;
  const V128 = 123;
  WebAssembly.validate = (bytes) => !bytes.includes(V128) && validate(bytes);
  await InferenceSession.create(locate(plan)).finally(() => (WebAssembly.validate = validate));
}
