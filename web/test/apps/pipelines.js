// An application that uses Transformers.js, with one import added. The address's fragment says what it does.
import { configure } from "octavo-web/transformers";
import { env, pipeline } from "@huggingface/transformers";

const { task, model, texts, plans, options } = JSON.parse(decodeURIComponent(location.hash.slice(1)));
Object.assign(env, { allowLocalModels: false, remoteHost: location.origin, remotePathTemplate: "files/hub/{model}/" });
env.backends.onnx.wasm.numThreads = 1;
if (plans) configure({ locatePlan: (file) => file.replace("/hub/", `/${plans}/`).replace(".onnx", ".octavo") });

async function main() {
  const pipe = await pipeline(task, model, { device: "auto", dtype: "q8", progress_callback() {} });
  const result = await pipe(texts, options);
  await pipe.dispose();
  const cache = await caches.open(env.cacheKey);
  return { result: result.tolist?.() ?? result, cached: (await cache.keys()).map(({ url }) => url) };
}

main().then((result) => (document.title = JSON.stringify(result)));
