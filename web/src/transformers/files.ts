// In a browser, answers a request for a model with its plan.
//
// Transformers.js would cache that answer under the model's address, where a page without Octavo would later find it.
// So its cache is made to ignore models, and this module caches each model and each plan under its own address.
import { env } from "@huggingface/transformers";
import { planFor, warnOfMissingPlan } from "./settings.js";

type Fetch = (input: string | URL, init?: RequestInit) => Promise<Response>;

const isModel = (address: string | URL) => String(address).endsWith(".onnx");
// Many servers answer any unknown address with their home page.
const isPage = (response: Response) => /^text\/html/.test(response.headers.get("Content-Type") ?? "");
const isFile = (response: Response) => response.ok && !isPage(response);
// Transformers.js asks for one byte to learn a file's size.
const isPartial = (init?: RequestInit) => new Headers(init?.headers).has("Range");

const openCache = async () => (env.useBrowserCache ? caches.open(env.cacheKey).catch(() => undefined) : undefined);

/** The plans that were handed out, and when each will have been stored. */
const handedOut = new Map<string, Promise<unknown>>();

export const whenPlansAreStored = (): Promise<unknown> => Promise.all(handedOut.values());

/** After a plan failed to open, so that the next load gets what the server has by then. */
export async function forgetPlans(): Promise<void> {
  await whenPlansAreStored();
  for (const address of handedOut.keys()) await (await openCache())?.delete(address);
  handedOut.clear();
}

export function interceptModels(): void {
  const fetch = env.fetch as Fetch;

  async function fetchCached(address: string, init?: RequestInit): Promise<Response> {
    const cache = await openCache();
    const cached = await cache?.match(address);
    const response = cached ?? (await fetch(address, init));
    const isNew = !cached && response.status === 200 && isFile(response) && !isPartial(init);
    // A full cache only costs a download next time.
    const stored = isNew ? cache?.put(address, response.clone()).catch(() => {}) : undefined;
    if (!isModel(address) && isFile(response))
      handedOut.set(address, stored ?? handedOut.get(address) ?? Promise.resolve());
    return response;
  }

  env.fetch = async (input: string | URL, init?: RequestInit) => {
    if (!isModel(input)) return fetch(input, init);
    const plan = await fetchCached(planFor(String(input)), init).catch((error: Error) => error);
    if (plan instanceof Response && isFile(plan)) return plan;
    const model = await fetchCached(String(input), init);
    const answer = plan instanceof Response && `the server answered ${plan.ok ? "with a web page" : plan.status}`;
    if (isFile(model)) warnOfMissingPlan(String(input), answer || (plan as Error).message);
    return model;
  };

  env.useCustomCache = true;
  env.customCache = {
    match: async (address: string) => (isModel(address) ? undefined : (await openCache())?.match(address)),
    put: async (address: string, response: Response) => {
      if (!isModel(address)) await (await openCache())?.put(address, response);
    },
    delete: async (address: string) => {
      const cache = await openCache();
      const addresses = isModel(address) ? [address, planFor(address)] : [address];
      return (await Promise.all(addresses.map(async (each) => cache?.delete(each)))).includes(true);
    },
  };
}
