// Starts the browsers that are installed on this computer, headless.
import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import { launch } from "puppeteer-core";

// In milliseconds. A busy computer starts a browser slowly, and a benchmark is one long call.
const SETTINGS = { networkEnabled: false, timeout: 100_000, protocolTimeout: 600_000 };

function find(variable, names) {
  const folders = process.env.PATH.split(delimiter);
  const found = process.env[variable] ?? names.flatMap((name) => folders.map((at) => join(at, name))).find(existsSync);
  if (!found) throw new Error(`Install ${names[0]}, or set ${variable} to its path.`);
  return found;
}

/** It makes no requests of its own. */
export function launchChromium(v8Flags = "") {
  const args = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"];
  if (process.getuid?.() === 0) args.push("--no-sandbox"); // Or else it refuses to start.
  return launch({
    executablePath: find("CHROMIUM", ["chromium", "chromium-browser", "google-chrome"]),
    args: [...args, "--disable-sync", `--js-flags=${v8Flags}`],
    ...SETTINGS,
  });
}

export function launchFirefox() {
  const executablePath = find("FIREFOX", ["firefox", "firefox-esr"]);
  return launch({ browser: "firefox", executablePath, ...SETTINGS });
}
