// An application for a bundler, in a project that has nothing but the package.
import { InferenceSession, Tensor } from "octavo-web";

const violations = [];
addEventListener("securitypolicyviolation", ({ blockedURI }) => violations.push(blockedURI));

async function main() {
  const session = await InferenceSession.create("../layer.octavo", { intraOpNumThreads: 2 });
  const [answer] = Object.values(await session.run({ x: new Tensor(new Float32Array(8).fill(1), [1, 8]) }));
  await session.release();
  const refusal = await InferenceSession.create("../mixed.octavo").catch((error) => error.message);
  return { threads: session.threads, answer: [...answer.data], refusal, violations };
}

main().then((result) => (document.title = JSON.stringify(result)));
