const PAGE_BYTES = 65536;
// As the binaries are linked: see csrc/hosts/web/CMakeLists.txt.
const FIRST_PAGES = 2 ** 21 / PAGE_BYTES;
const MOST_PAGES = 2 ** 31 / PAGE_BYTES;

/** Always shared, so that one binary serves with and without threads. Only sending it to a worker needs isolation. */
export function createMemory(): WebAssembly.Memory {
  // A shared memory reserves its maximum at once, which phones may refuse.
  for (let maximum = MOST_PAGES; ; maximum /= 2) {
    try {
      return new WebAssembly.Memory({ initial: FIRST_PAGES, maximum, shared: true });
    } catch (error) {
      if (maximum === FIRST_PAGES) throw error;
    }
  }
}
