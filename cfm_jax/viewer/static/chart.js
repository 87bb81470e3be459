// Small line charts with their scales.

const [WIDTH, HEIGHT, LEFT, BELOW, ABOVE] = [268, 76, 42, 16, 8];

export const short = (value, digits = 5) => (value === null ? "NaN" : String(Number(value.toPrecision(digits))));

function shape(name, attributes, text = "") {
  const element = document.createElementNS("http://www.w3.org/2000/svg", name);
  for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, value);
  element.textContent = text;
  return element;
}

// `lines` maps a style to its points, as [x, y]. `mark` is an x to draw a cursor at.
export function chart(figure, lines, { label, mark, from }) {
  const all = Object.values(lines).flat().filter(([, y]) => y !== null);
  const [xs, ys] = [0, 1].map((i) => all.map((point) => point[i]));
  const [left, right, low, high] = [Math.min(...xs), Math.max(...xs), from ?? Math.min(...ys), Math.max(...ys)];
  const across = (x) => LEFT + ((WIDTH - LEFT - 6) * (x - left)) / (right - left || 1);
  const up = (y) => HEIGHT - BELOW - ((HEIGHT - BELOW - ABOVE) * (y - low)) / (high - low || 1);
  const text = (x, y, anchor, words) => shape("text", { x, y, "text-anchor": anchor }, words);
  const svg = shape("svg", { viewBox: `0 0 ${WIDTH} ${HEIGHT}` });
  if (!all.length) return figure.replaceChildren(svg);
  for (const [style, points] of Object.entries(lines)) {
    const drawn = points.filter(([, y]) => y !== null).map(([x, y]) => `${across(x)},${up(y)}`);
    svg.append(shape("polyline", { class: style, points: drawn.join(" ") }));
  }
  if (mark !== undefined) svg.append(shape("line", { x1: across(mark), x2: across(mark), y1: 0, y2: HEIGHT - BELOW }));
  svg.append(
    text(LEFT - 4, up(high) + 4, "end", short(high, 4)),
    text(LEFT - 4, up(low), "end", short(low, 4)),
    text(LEFT, HEIGHT - 4, "start", short(left, 4)),
    text((LEFT + WIDTH) / 2, HEIGHT - 4, "middle", label),
    text(WIDTH - 6, HEIGHT - 4, "end", short(right, 4)),
  );
  figure.replaceChildren(svg);
}
