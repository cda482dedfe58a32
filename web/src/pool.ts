// An engine's workers. There are as many as the open session with the most threads needs.
import type { Engine } from "./engine.js";
import { startWorker, type RunningWorker } from "./platform.js";
import type { WorkerStart } from "./worker.js";

const STACK_BYTES = 2 ** 20;

export class Pool {
  private readonly workers: { worker: RunningWorker; stack: number }[] = [];
  private readonly claims: number[] = [];
  private resizing: Promise<unknown> = Promise.resolve();

  constructor(
    private readonly engine: Engine,
    private readonly module: WebAssembly.Module,
  ) {}

  /** Returns how many threads there are, up to `wanted`. A page's policy may forbid workers. */
  async claim(wanted: number): Promise<number> {
    this.claims.push(wanted);
    await this.resize();
    return Math.min(wanted, 1 + this.workers.length);
  }

  /** Once for each claim. */
  async giveUp(wanted: number): Promise<void> {
    this.claims.splice(this.claims.indexOf(wanted), 1);
    await this.resize();
  }

  private resize(): Promise<unknown> {
    return (this.resizing = this.resizing.then(() => {
      const count = Math.max(1, ...this.claims) - 1;
      return count > this.workers.length ? this.grow(count) : this.shrink(count);
    }));
  }

  /** Workers must be numbered without gaps, so if one fails to start, those with higher numbers are dismissed. */
  private async grow(count: number): Promise<void> {
    const first = this.workers.length;
    this.engine.keepWorkers(count);
    const numbers = Array.from({ length: count - first }, (_, i) => first + i + 1);
    const started = await Promise.all(numbers.map((number) => this.start(number).catch(() => undefined)));
    this.workers.push(...started.filter((each) => each !== undefined));
    if (started.includes(undefined)) await this.shrink(first + started.indexOf(undefined));
  }

  private async start(number: number): Promise<{ worker: RunningWorker; stack: number }> {
    const { engine, module } = this;
    const stack = engine.allocate(STACK_BYTES);
    try {
      const start: WorkerStart = { module, memory: engine.memory, stackTop: stack + STACK_BYTES, number };
      return { worker: await startWorker(start), stack };
    } catch (error) {
      engine.free(stack);
      throw error;
    }
  }

  /** Workers leave by themselves, since one that was stopped from outside might leave a task unfinished. */
  private async shrink(count: number): Promise<void> {
    this.engine.keepWorkers(count);
    for (const { worker, stack } of this.workers.splice(count)) {
      if (!this.engine.hasTrapped) await worker.finished();
      await worker.terminate();
      this.engine.free(stack);
    }
  }
}
