// Completes the package before `npm pack`: builds it, and brings in the licence.
import { execSync } from "node:child_process";
import { copyFileSync } from "node:fs";

// To standard error, since `npm pack` prints the archive's name on standard output.
execSync("npm run --silent build", { stdio: ["ignore", process.stderr, process.stderr] });
copyFileSync("../LICENSE", "LICENSE");
