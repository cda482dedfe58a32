// Bundles main.js of the current folder into a folder named after the bundler: node bundle.js BUNDLER [--no-minify]
import { writeFileSync } from "node:fs";
import { resolve } from "node:path";
import { promisify } from "node:util";
import { build } from "vite";
import webpack from "webpack";

const [bundler, flag] = process.argv.slice(2);
const minify = flag !== "--no-minify";
const POLICY = "default-src 'self'; script-src 'self' 'wasm-unsafe-eval'";
const page = (script) => `<!doctype html><meta http-equiv="Content-Security-Policy" content="${POLICY}">${script}`;

if (bundler === "vite") {
  writeFileSync("index.html", page('<script type="module" src="main.js"></script>'));
  await build({ base: "./", logLevel: "error", build: { outDir: "vite", minify } });
} else {
  const output = { path: resolve("webpack") };
  const stats = await promisify(webpack)({
    mode: "production",
    entry: "./main.js",
    output,
    optimization: { minimize: minify },
  });
  if (stats.hasErrors()) throw new Error(stats.toString("errors-only"));
  writeFileSync("webpack/index.html", page('<script src="main.js"></script>'));
}
