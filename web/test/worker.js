import * as ort from "../node_modules/onnxruntime-web/dist/ort.wasm.min.mjs";
import * as scenarios from "./scenarios.js";

ort.env.wasm.numThreads = 1;

// Import maps do not reach a worker, so it hands over the module itself.
onmessage = ({ data: [name, argument] }) =>
  scenarios[name](
    { ...argument, options: { ...argument?.options, onnxruntime: ort } },
    (file) => `/files/${file}`,
  ).then(
    (result) => postMessage({ result }),
    (error) => postMessage({ error: error.message }),
  );
