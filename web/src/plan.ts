// Reads the file that `octavo optimize --target web` writes. docs/web.md describes it.
import type { NumericType, TensorType } from "./tensor.js";

export interface Extent {
  offset: number;
  bytes: number;
}
export interface Port {
  name: string;
  value: number;
  type: TensorType;
  dims: (number | string)[] | null;
}
export interface Constant extends Extent {
  value: number;
  type: NumericType;
  dims: number[];
}

interface AnyAction {
  name: string;
  inputs: (number | null)[];
  outputs: number[];
}
export interface OperatorAction extends AnyAction {
  kind: "operator";
  op: string;
  attributes: (Extent & { name: string; type: "float" | "floats" | "int" | "ints" | "string" })[];
  types: TensorType[];
}
export interface ViewAction extends AnyAction {
  kind: "view";
  op: "Flatten" | "Identity" | "Reshape" | "Squeeze" | "Transpose" | "Unsqueeze";
  allowzero?: number;
  axes?: number[];
  axis?: number;
  perm?: number[];
  shape?: number[];
}
export interface SizesAction extends AnyAction {
  kind: "sizes";
  types: ["int32" | "int64"];
  dims: number[];
  items: { factor: string; axes: [input: number, axis: number][] }[];
}
export interface GraphAction extends AnyAction, Extent {
  kind: "graph";
  inputNames: string[];
  outputNames: string[];
}
export type Action = OperatorAction | ViewAction | SizesAction | GraphAction;

export interface Description {
  inputs: Port[];
  outputs: Port[];
  constants: Constant[];
  actions: Action[];
  sevenBitWeights: boolean;
}
export interface Plan {
  description: Description;
  weights: Uint8Array;
  graphs: Uint8Array;
}

const MAGIC = "OCTAVOWB";
const VERSION = 1;
const HEADER_BYTES = 64;
const CHECKED_FROM = 16;
const PREPARE = "octavo optimize --target web model.onnx model.octavo";

function adler32(bytes: Uint8Array): number {
  const modulus = 65521;
  const run = 2048; // So that the sums stay below 2^31.
  let low = 1;
  let high = 0;
  for (let start = 0; start < bytes.length; start += run) {
    const end = Math.min(start + run, bytes.length);
    for (let i = start; i < end; i++) {
      low = (low + bytes[i]) | 0;
      high = (high + low) | 0;
    }
    low %= modulus;
    high %= modulus;
  }
  return high * 65536 + low;
}

function explainWrongFile(start: string): string {
  if (start.trimStart().startsWith("<")) return "is a web page, not a plan. Check the address.";
  if (start.startsWith("version https://git-lfs")) return "is a Git LFS pointer. Fetch the plan with 'git lfs pull'.";
  return `was not prepared for the web. Run '${PREPARE}', and load the result.`;
}

export function parsePlan(file: Uint8Array, label: string): Plan {
  // Copied, since TextDecoder refuses shared memory.
  const text = (bytes: Uint8Array) => new TextDecoder().decode(new Uint8Array(bytes));
  const damaged = (how: string) =>
    new Error(`${label} is damaged: ${how}. Download it again, or make it again with '${PREPARE}'.`);

  const start = text(file.subarray(0, HEADER_BYTES));
  if (!MAGIC.startsWith(start.slice(0, MAGIC.length))) throw new Error(`${label} ${explainWrongFile(start)}`);
  if (file.length < HEADER_BYTES) throw damaged(`it has only ${file.length} bytes`);
  const header = new DataView(file.buffer, file.byteOffset, HEADER_BYTES);
  const [version, checksum, ...lengths] = [8, 12, 16, 20, 24].map((at) => header.getUint32(at, true));
  if (version > VERSION) {
    throw new Error(`${label} is a plan of version ${version}, and this release reads ${VERSION}. Upgrade octavo-web.`);
  }
  if (version === 0) throw damaged("its version is 0");
  let end = HEADER_BYTES;
  const [json, weights, graphs] = lengths.map((length) => file.subarray(end, (end += length)));
  if (end !== file.length) throw damaged(`it has ${file.length} bytes, and should have ${end}`);
  if (adler32(file.subarray(CHECKED_FROM)) !== checksum) throw damaged("its checksum is wrong");
  // The file calls the actions `steps`.
  const { steps, ...rest } = JSON.parse(text(json)) as Omit<Description, "actions"> & { steps: Action[] };
  return { description: { ...rest, actions: steps }, weights, graphs };
}
