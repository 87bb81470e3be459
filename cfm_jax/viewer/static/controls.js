// Makes every control show the state. Nothing here changes it, but through `change`.

import { chart, short } from "./chart.js";
import { $ } from "./notices.js";

const make = (name, properties) => Object.assign(document.createElement(name), properties);

export const weightOf = (state, scene) => (state.weight === "auto" ? scene.weight : state.weight);

// The names under which black and white are kept: one for each channel on screen.
export function rangeKeys(state, scene) {
  const axis = scene.axes.findIndex(({ name, size }) => name === "Channel" && size > 1);
  const channel = (i) => (scene.ranges.length > 1 ? i : (scene.position[axis] ?? 0));
  return scene.ranges.map((_, i) => `${state.file}.${scene.position[0]}.${channel(i)}`);
}

export function offer(select, labels, values = labels) {
  const listing = JSON.stringify([labels, values]);
  if (select.dataset.listing !== listing) select.replaceChildren(...labels.map((label, i) => new Option(label, values[i])));
  select.dataset.listing = listing;
}

// Builds a container's children only when they must differ, so that a drag or a caret survives.
function keep(container, listing, build) {
  if (container.dataset.listing !== listing) container.replaceChildren(...build());
  container.dataset.listing = listing;
  return [...container.children];
}

function showAxes(state, scene, change) {
  const axes = (scene?.axes ?? []).map((axis, number) => ({ ...axis, number }))
    .filter(({ name, size }) => size > 1 && !(name === "Channel" && scene.ranges.length > 1));
  const build = () => axes.map(({ name, size, number }) => {
    const slider = make("input", { type: "range", min: 0, max: size - 1, ariaLabel: name });
    slider.oninput = () => change({ position: state.position.with(number, slider.valueAsNumber) });
    const label = make("label", { textContent: name });
    label.append(slider, make("output"));
    return label;
  });
  keep($("axes"), JSON.stringify(axes), build).forEach((label, i) => {
    const { size, labels, number } = axes[i], at = state.position[number] ?? 0;
    label.children[0].value = at;
    label.children[1].value = `${at + 1} / ${size} ${labels[at] ?? ""}`.trim();
  });
}

export function showRanges(state, scene, change) {
  const keys = rangeKeys(state, scene);
  const build = () => keys.flatMap((key) => ["Black", "White"].map((ariaLabel, end) => {
    const input = make("input", { type: "number", step: "any", ariaLabel });
    input.oninput = () => Number.isFinite(input.valueAsNumber) &&
      change({ ranges: { ...state.ranges, [key]: state.ranges[key].with(end, input.valueAsNumber) } });
    return input;
  }));
  keep($("ranges"), keys.join(), build).forEach((input, i) => {
    if (input !== document.activeElement) input.value = state.ranges[keys[i >> 1]][i % 2];
  });
}

function showNoise(scene) {
  const { offset, read_noise: read, gain, multiplicative } = scene.noise_model;
  const kinds = {
    none: "No noise was found",
    white: "Even, fine-grained noise",
    shot: "Photon noise, which grows with brightness",
    structured: "Coarse or uneven noise, as cameras and scanners leave",
    given: "The sigma that you gave",
  };
  $("found").textContent =
    `${kinds[scene.noise]} (${scene.description}). Model: ${scene.model ?? "another tool"}.` +
    (scene.calibrated ? "" : " Confidence is not calibrated for this network, so there is no error bound.");
  const [low, high] = [Math.min(...scene.ranges.flat()), Math.max(...scene.ranges.flat())];
  const main = Array.from({ length: 25 }, (_, i) => {
    const value = low + ((high - low) * i) / 24, signal = Math.max(0, value - offset);
    return [value, Math.sqrt(read ** 2 + gain * signal + (multiplicative * signal) ** 2)];
  });
  chart($("noise-chart"), { main }, { label: "sigma by brightness", from: 0 });
}

function showLegend(state, scene) {
  const unit = scene.unit;
  const scale = {
    removed: [short(-3 * unit, 3), "noisy less fused", `+${short(3 * unit, 3)}`],
    error: ["0", "from the reference", short(unit, 3)],
    confidence: ["Sure", `error of ${short(100 * state.threshold, 2)}% of the range`, "Doubtful"],
  }[state.view];
  $("legend").hidden = !scale;
  $("legend").dataset.view = state.view;
  $("threshold").hidden = state.view !== "confidence";
  $("scale").replaceChildren(...(scale ?? []).map((textContent) => make("span", { textContent })));
}

function showInactive(state, scene) {
  const unfused = weightOf(state, scene) === 1 && "At weight 1 the result is the network's alone. Lower it to use these.";
  const groups = {
    "why-noise": { sigma: "", model: "", neighbours: "", ...scene.inactive },
    "why-fusion": { filter: state.view !== "reliable" && unfused, fusion: unfused, guided: unfused },
  };
  for (const [id, reasons] of Object.entries(groups)) {
    for (const [name, reason] of Object.entries(reasons)) Object.assign($(name), { disabled: !!reason, title: reason || "" });
    $(id).textContent = [...new Set(Object.values(reasons))].filter(Boolean).join(" ");
  }
}

export function showControls(state, scene, change) {
  const counts = [...new Set(["auto", "0", "1", "2", "4", "8", "16", String(state.neighbours)])];
  offer($("neighbours"), counts);
  if (scene) offer($("filter"), scene.filters, ["", ...scene.filters.slice(1)]);
  for (const id of ["file", "model", "fusion", "neighbours", "grain", "threshold"]) $(id).value = state[id];
  for (const id of ["guided", "composite"]) $(id).checked = state[id];
  $("filter").value = scene?.filters.indexOf(state.filter) > 0 ? state.filter : "";
  if (!$("sigma").dataset.typing) $("sigma").value = state.sigma === "auto" ? "" : state.sigma;
  for (const button of $("views").children) button.setAttribute("aria-pressed", button.dataset.view === state.view);
  $("quality").hidden = $("views").lastElementChild.hidden = !scene?.reference;
  $("composing").hidden = !scene?.can_compose;
  $("uploaded").hidden = !scene?.uploaded;
  showAxes(state, scene, change);
  if (!scene) {
    for (const id of ["command", "found", "noise-chart"]) $(id).replaceChildren();
    return void ($("legend").hidden = true);
  }
  const weight = weightOf(state, scene);
  $("weight").value = weight;
  $("weight-value").value = `${state.weight === "auto" ? "auto " : ""}${weight.toFixed(2)}`;
  $("auto").style.left = `${100 * scene.weight}%`;
  $("command").textContent = scene.command + (state.weight === "auto" ? "" : ` --weight=${weight}`);
  showNoise(scene);
  showLegend(state, scene);
  showInactive(state, scene);
}
