// What both pages draw. Names and questions come from the user, so they reach the page only as text.
export const find = (selector) => document.querySelector(selector);

export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/** Each row has an engine's `label` and the name of its `file`. */
export function showTimes(rows, times) {
  const cells = ({ label, file }, time) => [
    label,
    file,
    `${time.toFixed(2)} ms`,
    element("meter", { max: Math.max(...times), value: time }),
  ];
  const line = (row, i) => element("tr", {}, ...cells(row, times[i]).map((cell) => element("td", {}, cell)));
  find("tbody").replaceChildren(...rows.map(line));
  find("table").hidden = false;
}
