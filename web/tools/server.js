// A static server on this computer alone, for the example, the benchmark and the tests.
import { once } from "node:events";
import { createServer } from "node:http";
import { fileURLToPath } from "node:url";
import sirv from "sirv";

const PACKAGE = fileURLToPath(new URL("..", import.meta.url));
const ISOLATION = { "Cross-Origin-Opener-Policy": "same-origin", "Cross-Origin-Embedder-Policy": "require-corp" };

/** Serves this package under /web/, and each of `folders` under its name. */
export async function serve({ folders = {}, isolated = true, port = 0 } = {}) {
  const mounts = new Map(
    Object.entries({ web: PACKAGE, ...folders }).map(([name, path]) => [name, sirv(path, { dev: true })]),
  );
  const server = createServer((request, response) => {
    const [, name, ...rest] = request.url.split("/");
    if (isolated) response.setHeaders(new Headers(ISOLATION));
    if (!mounts.has(name)) return response.writeHead(404).end();
    request.url = `/${rest.join("/")}`;
    mounts.get(name)(request, response);
  });
  await once(server.listen(port, "127.0.0.1").unref(), "listening");
  return { origin: `http://127.0.0.1:${server.address().port}`, server };
}
