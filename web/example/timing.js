const WARM_UP_MS = 500; // Browsers compile WebAssembly twice, the second time once it has run for a while.

const median = (times) => times.toSorted((a, b) => a - b)[times.length >> 1];

/** The median milliseconds of each function. They take turns, so that all meet the same noise. */
export async function timeInTurns(runs, rounds) {
  for (const run of runs) {
    const start = performance.now();
    for (let count = 0; count < 3 || performance.now() - start < WARM_UP_MS; count++) await run();
  }
  const times = runs.map(() => []);
  for (let round = 0; round < rounds; round++) {
    await new Promise((resolve) => setTimeout(resolve)); // The page can draw.
    for (const [i, run] of runs.entries()) {
      const start = performance.now();
      await run();
      times[i].push(performance.now() - start);
    }
  }
  return times.map(median);
}
