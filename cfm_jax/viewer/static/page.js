// The controls. Names and messages only ever reach the page as text.

import { address, bytes, get, latest, post } from "./calls.js";
import { Stage } from "./stage.js";

const $ = (id) => document.getElementById(id);
const SETTINGS = ["file", "plane", "model", "sigma", "filter", "fusion"];
const CURVE = Array.from({ length: 21 }, (_, i) => i / 20);
const short = (value) => (value === null ? "NaN" : String(Number(value.toPrecision(5))));

let scene = null;  // The server's account of what is shown.
let shownWith = null;  // The controls that gave it.
let view = "split", automatic = true, point = null, newest = 0, waiting = 0;
const drawn = new Map();  // By view: the last window, and the last one that covered the picture.

function complain(error) {
  $("message-text").textContent = error.message;
  $("message").hidden = false;
}

function offer(select, labels, values = labels) {
  const before = select.value;
  select.replaceChildren(...labels.map((label, i) => new Option(label, values[i])));
  if (values.map(String).includes(before)) select.value = before;
}

// Shows progress for as long as `work` takes.
async function during(label, work) {
  waiting++;
  $("doing").textContent = label;
  $("progress").removeAttribute("value");
  const timer = setInterval(async () => {
    $("busy").hidden = false;
    const share = await get("progress").catch(() => 0);
    if (share > 0 && share < 1) $("progress").value = share;
  }, 250);
  try {
    return await work;
  } finally {
    clearInterval(timer);
    if (!--waiting) $("busy").hidden = true;
  }
}

const at = (weight = $("weight").value) => ({ scene: scene.scene, weight });

async function layer(name, window) {
  const display = { low: $("low").value || 0, high: $("high").value || 0, threshold: $("threshold").value };
  const weighted = !["noisy", "reliable", "deep"].includes(name);
  const query = { ...at(weighted ? undefined : 1), view: name, ...display };
  const [look, url] = [address("draw", query), address("draw", { ...query, ...window })];
  let { last, whole } = drawn.get(name) ?? {};
  if (last?.url !== url) {
    const pixels = new ImageData(new Uint8ClampedArray(await bytes(url)), window.width);
    last = { ...window, url, look, bitmap: await createImageBitmap(pixels) };
  }
  const covers = ["width", "height"].every((side) => window[side] * window.reduction >= scene[side]);
  if (covers) whole = last;
  drawn.set(name, { last, whole });
  return whole?.look === look && !covers ? [whole, last] : [last];
}

const draw = latest(async () => {
  const window = scene && stage.window();
  if (!window) return;
  const state = { ...at(), view };
  const names = view === "split" ? ["noisy", "fused"] : [view];
  const layers = await Promise.all(names.map((name) => layer(name, window)));
  if (state.scene !== scene.scene) return;
  stage.layers = layers;
  stage.paint();
  Object.assign($("canvas").dataset, state);
}, complain);

const probe = latest(async () => {
  if (!point) return void ($("probe").textContent = "");
  const asked = point;
  const { noisy, fused, confidence, bound } = await get("probe", { ...at(), ...asked });
  $("probe").textContent = [
    `x ${asked.x}, y ${asked.y}`,
    `${noisy.map(short).join(" ")} → ${fused.map(short).join(" ")}`,
    `confidence ${confidence.toFixed(3)}`,
    bound === null ? "no error bound" : `error under ${short(Number(bound.toPrecision(3)))} (90%)`,
  ].join("  ·  ");
}, () => {});

const score = latest(async () => {
  if (!scene.reference) return;
  const [psnr, ssim] = await get("score", at());
  $("psnr").textContent = `PSNR ${psnr?.toFixed(2) ?? "–"} dB`;
  $("ssim").textContent = `SSIM ${ssim?.toFixed(4) ?? "–"}`;
}, complain);

const curve = latest(async () => {
  const [of, scores] = [scene, []];
  if (!of.reference) return;
  for (const weight of CURVE) if (scene === of) scores.push(await get("score", at(weight)));
  if (scene !== of) return;
  ["psnr-curve", "ssim-curve"].forEach((id, metric) => {
    const values = scores.map((pair) => pair[metric]);
    const [low, high] = [Math.min(...values), Math.max(...values)];
    const points = values.map((value, i) => `${100 * CURVE[i]},${(26 * (high - value)) / (high - low || 1)}`);
    $(id).setAttribute("points", points.join(" "));
  });
}, complain);

const stage = new Stage($("canvas"), $("divider"), {
  onMove() {
    $("zoom").value = `${Math.round(100 * stage.zoom)}%`;
    draw();
  },
  onPoint(where) {
    point = where;
    probe();
  },
});

function weightChanged() {
  if (!scene) return;
  if (automatic) $("weight").value = scene.weight;
  const weight = $("weight").valueAsNumber;
  $("weight-value").value = `${automatic ? "auto " : ""}${weight.toFixed(2)}`;
  $("command").textContent = scene.command + (automatic ? "" : ` --weight=${weight}`);
  for (const end of ["x1", "x2"]) $("cursor").setAttribute(end, 100 * weight);
  draw().then(score);
}

function setView(name) {
  view = name;
  for (const button of $("views").children) button.ariaPressed = button.dataset.view === name;
  $("legend").hidden = name !== "confidence";
  $("threshold-value").value = `threshold ${$("threshold").value}`;
  draw();
}

function show(next, controls) {
  const before = scene;
  if (controls.file !== shownWith?.file || before.low !== next.low || before.high !== next.high) {
    [$("low").value, $("high").value] = [short(next.low), short(next.high)];
  }
  [scene, shownWith] = [next, controls];
  offer($("filter"), scene.filters, ["", ...scene.filters.slice(1)]);
  $("filter").value = scene.filters.indexOf(controls.filter) > 0 ? controls.filter : "";
  $("planes").hidden = scene.planes < 2;
  $("plane").max = scene.planes - 1;
  $("plane-number").value = `${Number(controls.plane) + 1} / ${scene.planes}`;
  $("auto").style.left = `${100 * scene.weight}%`;
  $("found").textContent =
    `Noise: ${scene.description}. Model: ${scene.model ?? "another tool"}.` +
    (scene.calibrated ? "" : " Confidence is not calibrated for this network, so there is no error bound.");
  $("quality").hidden = $("views").lastElementChild.hidden = !scene.reference;
  $("save").disabled = false;
  stage.show(scene);
  setView(view === "error" && !scene.reference ? "fused" : view);
  weightChanged();
  curve();
}

async function open(filter = $("filter").value) {
  const mine = ++newest;
  if ($("file").value !== shownWith?.file) $("plane").value = 0;
  const controls = { ...Object.fromEntries(SETTINGS.map((id) => [id, $(id).value])), filter, guided: $("guided").checked };
  if (shownWith && controls.file !== shownWith.file && scene.filters.length === 2) controls.filter = "";
  const text = controls.sigma.trim() || "auto";
  const asked = { ...controls, sigma: Number.isFinite(Number(text)) ? Number(text) : text, filter: controls.filter || null };
  try {
    const next = await during("Denoising. A new size compiles first.", post("open", asked));
    if (mine !== newest) return;
    show(next, controls);
    // The first weight between the ends compiles the fusion; better now than under the user's hand.
    const window = stage.window();
    if (window) bytes(address("draw", { ...at(0.5), ...window, view: "fused", low: 0, high: 1, threshold: 1 })).catch(() => {});
  } catch (error) {
    if (mine !== newest) return;
    complain(error);
    // The list stays on a bad file, so that the keys can step past it.
    if (shownWith) for (const id of SETTINGS.slice(1)) $(id).value = shownWith[id];
  }
}

async function listFiles() {
  const description = await get("describe");
  offer($("file"), description.files, [...description.files.keys()]);
  return description;
}

async function upload(files) {
  let added = null;
  $("message").hidden = true;
  for (const file of files) {
    added = (await during("Reading", post("upload", file, { name: file.name })).catch(complain)) ?? added;
  }
  if (added === null) return;
  await listFiles();
  $("file").value = added;
  open();
}

async function save() {
  const weight = automatic ? "auto" : $("weight").valueAsNumber;
  const { key, name } = await during("Saving", post("save", at(weight)));
  Object.assign(document.createElement("a"), { href: address("download", { key }), download: name }).click();
}

function step(id, by) {
  const control = $(id), last = id === "file" ? control.length - 1 : Number(control.max);
  const next = Number(control.value) + by;
  if (next < 0 || next > last) return;
  control.value = next;
  control.onchange();
}

for (const id of [...SETTINGS, "guided"]) {
  $(id).onchange = () => {
    $("message").hidden = true;
    open();
  };
}
$("weight").oninput = () => {
  automatic = false;
  weightChanged();
};
$("auto").onclick = () => {
  automatic = true;
  weightChanged();
};
$("low").oninput = $("high").oninput = $("threshold").oninput = () => setView(view);
$("views").onclick = ({ target }) => target.dataset.view && setView(target.dataset.view);
$("fit").onclick = () => scene && stage.fit();
$("actual").onclick = () => stage.zoomBy(1 / stage.zoom);
$("dismiss").onclick = () => ($("message").hidden = true);
$("save").onclick = () => save().catch(complain);
$("choose").onclick = () => $("upload").click();
$("upload").onchange = () => upload([...$("upload").files]).catch(complain).then(() => ($("upload").value = ""));
document.ondragover = document.ondragleave = document.ondrop = (event) => {
  event.preventDefault();
  document.body.classList.toggle("dropping", event.type === "dragover");
  if (event.type === "drop") upload([...event.dataTransfer.files]).catch(complain);
};
document.onkeydown = (event) => {
  const arrow = { ArrowLeft: ["file", -1], ArrowRight: ["file", 1], ArrowUp: ["plane", -1], ArrowDown: ["plane", 1] }[event.key];
  const typing = event.target.matches(arrow ? "input:not([type=checkbox]), select" : "#sigma, [type=number]");
  if (typing || event.ctrlKey || event.metaKey || event.altKey) return;
  const button = $("views").children[Number(event.key) - 1];
  if (arrow) step(...arrow);
  else if (button && !button.hidden) setView(button.dataset.view);
  else if ("+=-".includes(event.key)) stage.zoomBy(event.key === "-" ? 0.5 : 2);
  else return;
  event.preventDefault();
};

try {
  const { models, fusions, start, threshold } = await listFiles();
  offer($("model"), models);
  offer($("fusion"), fusions);
  automatic = start.weight === "auto";
  if (!automatic) $("weight").value = start.weight;
  $("sigma").value = start.sigma === "auto" ? "" : start.sigma;
  $("fusion").value = start.fusion;
  $("guided").checked = start.guided;
  $("threshold").value = threshold;
  open(start.filter ?? "");
} catch (error) {
  complain(error);
}
