// Uses of the package, the same in Node, a page and a worker. `locate` gives a file's path or URL.
import { InferenceSession, Tensor } from "../dist/index.js";
import { probeRelaxedDot } from "../dist/kernels.js";
import { readBytes } from "../dist/platform.js";
import { decode, encode, mapValues } from "../tools/tensors.js";

async function using(source, options, work) {
  const session = await InferenceSession.create(source, options);
  return work(session).finally(() => session.release());
}

const answer = async (session, feed, fetches) => mapValues(await session.run(mapValues(feed, decode), fetches), encode);

export const probe = probeRelaxedDot;

export const run = ({ plan, feeds, options, fetches }, locate) =>
  using(locate(plan), options, async (session) => {
    const answers = [];
    for (const feed of feeds) answers.push(await answer(session, feed, fetches));
    return { ...session, answers };
  });

export async function runFromBytes({ plan, feed }, locate) {
  const bytes = await readBytes(locate(plan));
  const shifted = new Uint8Array(bytes.length + 3);
  shifted.set(bytes, 3);
  const sources = [new Uint8Array(bytes).buffer, shifted.subarray(3)];
  return Promise.all(sources.map((source) => using(source, {}, (session) => answer(session, feed))));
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
