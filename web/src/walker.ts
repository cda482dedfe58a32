// Walks a plan's actions. A run keeps its values to itself, so runs may overlap while they wait for onnxruntime-web.
import type { Engine } from "./engine.js";
import { ForeignGraph, type Onnxruntime } from "./foreign.js";
import type { Description, Plan, Port, SizesAction, Action } from "./plan.js";
import { Tensor } from "./tensor.js";
import { Value } from "./value.js";
import { viewDims } from "./views.js";

type Inputs = (Value | undefined)[];
type Runner = (inputs: Inputs) => Value[] | Promise<Value[]>;

/** For each action, the values that no later one reads. */
function findLastUses({ actions, outputs }: Description): number[][] {
  const needed = new Set(outputs.map(({ value }) => value));
  const lastUses = actions.map((): number[] => []);
  for (let i = actions.length - 1; i >= 0; i--) {
    // A sizes action reads only its inputs' dims, which stay valid after their data is freed.
    for (const value of [...actions[i].outputs, ...(actions[i].kind === "sizes" ? [] : actions[i].inputs)]) {
      if (value === null || needed.has(value)) continue;
      needed.add(value);
      lastUses[i].push(value);
    }
  }
  return lastUses;
}

function computeSizes({ items, types, dims }: SizesAction, inputs: Value[]): Tensor {
  const sizes = items.map(({ factor, axes }) =>
    axes.reduce((product, [input, axis]) => product * BigInt(inputs[input].dims[axis]), BigInt(factor)),
  );
  return new Tensor(types[0], types[0] === "int64" ? sizes : sizes.map(Number), dims);
}

const inputsOf = (action: Action, values: Value[]): Inputs =>
  action.inputs.map((number) => (number === null ? undefined : values[number]));

function blame(action: Action, cause: unknown): Error {
  const who = "op" in action ? `Octavo ${action.op}` : "onnxruntime-web, in the part that starts at";
  return new Error(`${who} '${action.name}': ${cause instanceof Error ? cause.message : String(cause)}`, { cause });
}

export class Walker {
  private readonly constants: Value[] = [];
  /** An action that reads only constants has run once and for all, and has no runner. */
  private readonly runners: (Runner | undefined)[] = [];
  private readonly lastUses: number[][];
  private readonly addresses: number[] = [];
  private readonly nodes: number[] = [];
  private readonly graphs: ForeignGraph[] = [];

  private constructor(
    readonly engine: Engine,
    readonly description: Description,
    readonly threads: number,
  ) {
    this.lastUses = findLastUses(description);
  }

  static async open(engine: Engine, plan: Plan, threads: number, onnxruntime?: Onnxruntime): Promise<Walker> {
    const { constants, actions } = plan.description;
    const walker = new Walker(engine, plan.description, threads);
    const weights = engine.store(plan.weights);
    walker.addresses.push(weights);
    for (const { value, type, dims, offset } of constants) {
      walker.constants[value] = Value.borrowing(engine, { type, dims, address: weights + offset });
    }
    let budget: number | undefined;
    for (const action of actions) {
      try {
        if (!budget) walker.addresses.push((budget = engine.createBudget(plan.weights.length)));
        if (action.kind === "graph") walker.graphs.push(await ForeignGraph.open(onnxruntime!, action, plan.graphs));
        const runner = walker.runnerOf(action, weights, budget);
        walker.runners.push(walker.fold(action, runner) ? undefined : runner);
      } catch (error) {
        await walker.release();
        throw blame(action, error);
      }
    }
    return walker;
  }

  /** Runs the action now if it reads only constants, and returns whether it did. */
  private fold(action: Action, runner: Runner): boolean {
    if (action.kind === "graph" || !action.inputs.every((number) => number === null || this.isConstant(number))) {
      return false;
    }
    const made = runner(inputsOf(action, this.constants)) as Value[];
    made.forEach((value, at) => (this.constants[action.outputs[at]] = value));
    return true;
  }

  /** A constant that is also an input is only that input's default, which a feed may replace. */
  private isConstant(number: number | null): boolean {
    return (
      number !== null && number in this.constants && !this.description.inputs.some(({ value }) => value === number)
    );
  }

  private runnerOf(action: Action, weights: number, budget: number): Runner {
    const { engine, threads } = this;
    switch (action.kind) {
      case "operator": {
        const node = engine.createNode(
          action,
          weights,
          action.inputs.map((number) => this.isConstant(number)),
          budget,
        );
        this.nodes.push(node);
        return (inputs) => {
          const slots = inputs.map((value) => value?.toSlot());
          return engine.runNode(node, slots, action.types, threads).map((slot) => Value.owning(engine, slot));
        };
      }
      case "view":
        return ([value, operand]) => {
          const numbers = operand && Array.from(operand.toTensor().data as BigInt64Array, Number);
          return [value!.view(viewDims(action, value!.dims, numbers))];
        };
      case "sizes":
        return (inputs) => [Value.fromTensor(engine, computeSizes(action, inputs as Value[]))];
      case "graph": {
        const graph = this.graphs[this.graphs.length - 1];
        return async (inputs) => {
          const results = await graph.run(inputs.map((value) => value!.toTensor()));
          return results.map((tensor) => Value.fromTensor(engine, tensor));
        };
      }
    }
  }

  async run(feeds: Map<number, Tensor>, fetches: Port[]): Promise<Tensor[]> {
    const values = [...this.constants];
    const live = new Set<number>();
    const hold = (number: number, value: Value) => {
      values[number] = value;
      live.add(number);
    };
    for (const [number, tensor] of feeds) hold(number, Value.fromTensor(this.engine, tensor));
    try {
      for (const [i, action] of this.description.actions.entries()) {
        try {
          const made = this.runners[i]?.(inputsOf(action, values)) ?? [];
          (made instanceof Promise ? await made : made).forEach((value, at) => hold(action.outputs[at], value));
        } catch (error) {
          throw blame(action, error);
        }
        for (const number of this.lastUses[i]) if (live.delete(number)) values[number].release();
      }
      return fetches.map(({ value }) => values[value].toOwnTensor());
    } finally {
      for (const number of live) values[number].release();
    }
  }

  /** No run may be under way. */
  async release(): Promise<void> {
    this.constants.splice(0).forEach((value) => value.release());
    for (const node of this.nodes.splice(0)) this.engine.destroyNode(node);
    for (const address of this.addresses.splice(0)) this.engine.free(address);
    for (const graph of this.graphs.splice(0)) await graph.release();
  }
}
