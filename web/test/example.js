/** Fills in the example page as a user would, and returns what it then shows. */
export async function useExample(page, origin, { files, screenshot }) {
  const faults = [];
  page.on("pageerror", (error) => faults.push(error.message));
  await page.goto(`${origin}/web/example/`);
  for (const [name, path] of Object.entries(files)) await page.setInputFiles(`[name=${name}]`, path);
  await page.waitForSelector("button:enabled, #error:not(:empty)");
  if (await page.isEnabled("button")) {
    await page.click("button");
    await page.waitForSelector("table:visible, #error:not(:empty)");
  }
  if (screenshot) await page.screenshot({ path: screenshot });
  const shown = await page.evaluate(() => ({
    status: document.querySelector("#status").textContent,
    error: document.querySelector("#error").textContent,
    sizes: [...document.querySelectorAll("#sizes label")].map((label) => label.textContent),
    rows: [...document.querySelectorAll("tbody tr")].map((row) => [...row.cells].map((cell) => cell.textContent)),
    images: document.images.length,
  }));
  await page.close();
  return { ...shown, faults };
}
