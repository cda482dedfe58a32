import { Tokenizer } from "@huggingface/tokenizers";
import { InferenceSession, Tensor } from "octavo-web";
import { PASSAGES } from "./passages.js";
import { timeInTurns } from "./timing.js";
import { element, find, showTimes } from "./view.js";

const FOLDER = "models/Xenova/all-MiniLM-L6-v2";
const [MODEL, PLAN] = ["model_quantized.onnx", "model_quantized.octavo"];
const MOST_TOKENS = 256;
const ROUNDS = 7;

const say = (text) => (find("#status").textContent = text);
const dot = (a, b) => a.reduce((sum, x, i) => sum + x * b[i], 0);

/** Shorter texts are padded with zeros, which the mask hides. */
function makeFeed(texts, tokenizer, Class) {
  const rows = texts.map((text) => tokenizer.encode(text).ids.slice(0, MOST_TOKENS));
  const length = Math.max(...rows.map((row) => row.length));
  const fill = (pick) => {
    const items = rows.flatMap((row) => Array.from({ length }, (_, i) => BigInt(i < row.length ? pick(row[i]) : 0)));
    return new Class("int64", BigInt64Array.from(items), [rows.length, length]);
  };
  return { input_ids: fill((id) => id), attention_mask: fill(() => 1), token_type_ids: fill(() => 0) };
}

/** For each text, the sum of its tokens' vectors, scaled to a length of 1. */
async function embed(session, feed) {
  const { data, dims } = (await session.run(feed)).last_hidden_state;
  const [texts, tokens, width] = dims;
  const sums = Array.from({ length: texts }, () => new Float32Array(width));
  feed.attention_mask.data.forEach((isKept, token) => {
    const sum = sums[Math.floor(token / tokens)];
    for (let i = 0; isKept && i < width; i++) sum[i] += data[token * width + i];
  });
  const lengths = sums.map((sum) => Math.hypot(...sum));
  return sums.map((sum, text) => sum.map((x) => x / lengths[text]));
}

async function startSearch(session, tokenizer) {
  const vectors = await embed(session, makeFeed(PASSAGES, tokenizer, Tensor));
  const input = find("input");
  async function search() {
    const [question] = await embed(session, makeFeed([input.value], tokenizer, Tensor));
    const ranked = PASSAGES.map((text, i) => ({ text, score: dot(question, vectors[i]) }));
    const item = ({ text, score }) => element("li", {}, text, " ", element("small", {}, score.toFixed(2)));
    find("ol").replaceChildren(
      ...ranked
        .sort((a, b) => b.score - a.score)
        .slice(0, 4)
        .map(item),
    );
  }
  input.addEventListener("input", search);
  input.disabled = false;
  await search();
}

/** Only this needs onnxruntime-web. */
async function compare(session, tokenizer) {
  say("Downloading onnxruntime-web and the ONNX model, to compare…");
  const ort = await import("onnxruntime-web/wasm");
  ort.env.wasm.numThreads = session.threads;
  const stock = await ort.InferenceSession.create(`${FOLDER}/onnx/${MODEL}`);
  say("Measuring…");
  const [stockFeed, feed] = [ort.Tensor, Tensor].map((Class) => makeFeed(PASSAGES, tokenizer, Class));
  const times = await timeInTurns([() => stock.run(stockFeed), () => session.run(feed)], ROUNDS);
  await stock.release();
  showTimes(
    [
      { label: "onnxruntime-web", file: MODEL },
      { label: "Octavo", file: PLAN },
    ],
    times,
  );
  say(
    `Octavo embeds the ${PASSAGES.length} texts ${(times[0] / times[1]).toFixed(1)} times as fast. ` +
      `Medians of ${ROUNDS} runs. Kernels: ${session.kernels}. Threads: ${session.threads}.`,
  );
}

try {
  const onProgress = ({ loaded, total }) => say(`Loading… ${Math.floor((100 * loaded) / total)}%`);
  const [session, ...settings] = await Promise.all([
    InferenceSession.create(`${FOLDER}/onnx/${PLAN}`, { onProgress }),
    ...["tokenizer.json", "tokenizer_config.json"].map(async (file) => (await fetch(`${FOLDER}/${file}`)).json()),
  ]);
  const tokenizer = new Tokenizer(...settings);
  await startSearch(session, tokenizer);
  await compare(session, tokenizer);
} catch (error) {
  say("");
  find("#error").textContent = `${error.message} 'npm run example' prepares the files that this page needs.`;
}
