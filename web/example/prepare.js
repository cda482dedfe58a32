// Downloads MiniLM, once, and makes its plan. `octavo` must be installed.
import { spawnSync } from "node:child_process";
import { existsSync } from "node:fs";
import { mkdir, rename, writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import { fileURLToPath } from "node:url";

const MODEL = "Xenova/all-MiniLM-L6-v2";
const HUB = process.env.HF_ENDPOINT ?? "https://huggingface.co";
const FOLDER = fileURLToPath(new URL(`models/${MODEL}`, import.meta.url));

function stop(message) {
  console.error(message);
  process.exit(1);
}

async function download(file) {
  const [url, path] = [`${HUB}/${MODEL}/resolve/main/${file}`, join(FOLDER, file)];
  if (existsSync(path)) return;
  console.log(`Downloading ${url}`);
  const response = await fetch(url);
  if (!response.ok) throw new Error(`${url} answered ${response.status}`);
  await mkdir(dirname(path), { recursive: true });
  await writeFile(`${path}.part`, response.body);
  await rename(`${path}.part`, path);
}

const files = ["config.json", "tokenizer.json", "tokenizer_config.json", "onnx/model_quantized.onnx"];
await Promise.all(files.map(download)).catch((error) => stop(`Cannot download ${MODEL}: ${error.cause ?? error}`));
const paths = ["onnx", "octavo"].map((ending) => join(FOLDER, `onnx/model_quantized.${ending}`));
const { status, error } = spawnSync("octavo", ["optimize", "--target", "web", ...paths], { stdio: "inherit" });
if (error) stop("The 'octavo' command is missing. Run 'pip install .' at the top of the checkout.");
if (status !== 0) process.exit(1);
