import { parseArgs } from "node:util";
import { serve } from "../tools/server.js";

const { values } = parseArgs({ options: { port: { type: "string", default: "8080" } } });
const { origin, server } = await serve({ port: Number(values.port) });
server.ref();
console.log(`Open ${origin}/web/example/`);
