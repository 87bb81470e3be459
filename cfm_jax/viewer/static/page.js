// One state drives the picture, the readout, the command and Save. It is kept in the address.

import { address, bytes, get, latest, post } from "./calls.js";
import { chart, short } from "./chart.js";
import { offer, rangeKeys, showControls, showRanges, weightOf } from "./controls.js";
import { $, during, tell } from "./notices.js";
import { Stage } from "./stage.js";
import { dropped } from "./uploads.js";

// The parts of the state that the server makes a scene from. The rest only changes how it is drawn.
const SETTINGS = ["file", "position", "composite", "model", "sigma", "sigma_type", "filter", "fusion", "guided", "grain", "neighbours"];
const CURVE = Array.from({ length: 21 }, (_, i) => i / 20);

const state = { file: 0, position: [], composite: false, sigma_type: null, view: "split", ranges: {}, look: null };
let scene = null;  // The server's account of what is shown, with the `settings` that gave it.
let opening = Promise.resolve(true);  // Whether the newest settings came to be shown.
let library, point = null, newest = 0, unsettled = 0, writing = false, jumps = 0, remembering;
const drawn = new Map();  // By view: the last window, and the last one that covered the picture.

const settings = () => Object.fromEntries(SETTINGS.map((name) => [name, state[name]]));
const at = (weight = weightOf(state, scene)) => ({ scene: scene.scene, weight });

// A scene that the server has dropped is made again, with no word to the user.
const failed = (error) => (error.expired ? opening.then(() => (opening = open())) : tell([error.message]));

async function layer(of, name, window) {
  const ranges = rangeKeys(of.settings, of).flatMap((key) => state.ranges[key]);
  const weight = ["noisy", "reliable", "deep"].includes(name) ? 1 : weightOf(state, of);
  const query = { scene: of.scene, weight, view: name, ranges, threshold: state.threshold };
  const [look, url] = [address("draw", query), address("draw", { ...query, ...window })];
  let { last, whole } = drawn.get(name) ?? {};
  if (last?.url !== url) {
    const pixels = new ImageData(new Uint8ClampedArray(await bytes(url)), window.width);
    last = { ...window, url, look, bitmap: await createImageBitmap(pixels) };
  }
  const covers = ["width", "height"].every((side) => window[side] * window.reduction >= of[side]);
  if (covers) whole = last;
  drawn.set(name, { last, whole });
  return whole?.look === look && !covers ? [whole, last] : [last];
}

const draw = latest(async () => {
  const [of, window] = [scene, scene && stage.window()];
  if (!window) return;
  const shown = { ...at(), view: state.view, file: of.settings.file, partial: of.partial };
  const names = state.view === "split" ? ["noisy", "fused"] : [state.view];
  const layers = await during("Drawing", Promise.all(names.map((name) => layer(of, name, window))));
  if (of !== scene) return;
  stage.layers = layers;
  stage.paint();
  Object.assign($("canvas").dataset, shown);
}, failed);

const probe = latest(async () => {
  const where = point;
  const found = where && scene && (await get("probe", { ...at(), ...where }).catch(() => null));
  const values = (name) => found[name].map((value) => short(value)).join(" ");
  const parts = !found ? [] : [
    `x ${where.x}, y ${where.y}`,
    `${values("noisy")} → ${values("fused")}`,
    found.bound === null ? "no error bound" : `error under ${short(found.bound, 3)} (90%)`,
    `doubt ${short(100 * found.doubt, 2)}%`,
  ];
  $("probe").replaceChildren(...parts.map((textContent) => Object.assign(document.createElement("span"), { textContent })));
}, failed);

const trace = latest(async () => {
  if (!scene?.axes.some(({ name, size }) => size > 1 && !["Series", "Channel"].includes(name))) return void ($("tracing").hidden = true);
  const found = point && (await during("Denoising the other planes", get("trace", { ...at(), ...point })));
  if (!found) return;
  const line = (value) => found.points.map((values, i) => [found.first + i + 1, value(values)]);
  const edge = (sign) => line(({ fused: [value], bound }) => value && value + sign * bound);
  const lines = { band: [...edge(1), ...edge(-1).reverse()], faint: line((x) => x.noisy[0]), main: line((x) => x.fused[0]) };
  chart($("trace"), lines, { label: found.axis.toLowerCase(), mark: found.at + 1 });
  $("tracing").hidden = false;
}, () => {});

const score = latest(async () => {
  const of = scene;
  if (!of?.reference) return;
  const [psnr, ssim] = await get("score", at());
  $("psnr").textContent = `PSNR ${psnr?.toFixed(2) ?? "–"} dB`;
  $("ssim").textContent = `SSIM ${ssim?.toFixed(4) ?? "–"}`;
  of.curve ??= [];
  for (const weight of CURVE.slice(of.curve.length)) {
    if (of === scene) of.curve.push([weight, (await get("score", at(weight)))[0]]);
  }
  if (of === scene) chart($("psnr-chart"), { main: of.curve }, { label: "PSNR by weight", mark: weightOf(state, of) });
}, failed);

function remember() {
  clearTimeout(remembering);
  const write = () => history.replaceState(null, "", `#${encodeURIComponent(JSON.stringify(state))}`);
  remembering = setTimeout(write, 80);  // Browsers limit how often the address may change.
}

const stage = new Stage($("canvas"), $("divider"), {
  onMove() {
    $("zoom").value = `${Math.round(100 * stage.zoom)}%`;
    state.look = stage.look;
    remember();
    draw();
  },
  onPoint(where) {
    point = where;
    probe();
    trace();
  },
});

function render() {
  if (scene && !scene.partial && state.view === "error" && !scene.reference) state.view = "fused";
  showControls(state, scene, change);
  if (scene?.settings.file === state.file) showRanges(state, scene, change);
  $("save").disabled = !(scene || unsettled) || writing;
  $("apply").disabled = $("save").disabled;
  $("apply").hidden = library.on_disk < 2;
  remember();
  draw().then(score);
  probe();
  trace();
}

function show(next) {
  const first = !scene && state.look;
  if (!next.sigma_given) Object.assign(state, { sigma: "auto", sigma_type: null });
  state.position = next.position;
  scene = { ...next, settings: settings() };
  rangeKeys(state, scene).forEach((key, i) => (state.ranges[key] ??= scene.ranges[i].map((x) => Number(short(x, 7)))));
  stage.show(scene, first || (scene.partial && [1, 0.5, 0.5]));
  render();
}

async function open() {
  const mine = ++newest, asked = settings();
  unsettled++;
  try {
    // A large picture comes in two steps: the part in view, and then all of it.
    for (let centre = state.look?.slice(1) ?? [0.5, 0.5]; ; centre = null) {
      const next = await during(centre ? "Denoising. A new size compiles first." : "Denoising the rest", post("open", { ...asked, centre }));
      if (mine !== newest) return false;
      show(next);
      if (!next.partial) break;
    }
    // The first weight between the ends compiles the fusion; better now than under the user's hand.
    const window = stage.window();
    if (window) bytes(address("draw", { ...at(0.5), ...window, view: "fused", ranges: scene.ranges.flat(), threshold: 1 })).catch(() => {});
    return true;
  } catch (error) {
    if (mine !== newest) return false;
    tell([error.message]);
    // Bad settings are undone. The list stays on a bad file, so that the keys can step past it.
    if (scene?.settings.file === state.file) Object.assign(state, scene.settings);
    else stage.show((scene = null));
    return false;
  } finally {
    unsettled--;
    render();
  }
}

function change(changes) {
  if ("file" in changes) {
    Object.assign(state, { position: [], filter: scene?.filters.length === 2 ? null : state.filter });
  }
  Object.assign(state, changes);
  if (SETTINGS.some((name) => name in changes)) {
    tell([]);
    opening = open();
  }
  render();
}

// Calls the server on the newest settings once they are shown, unless they fail; one call at a time.
async function write(label, call, work) {
  if (writing) return;
  writing = true;
  render();
  try {
    let shown = true;
    for (let awaited; unsettled && awaited !== opening; ) shown = await (awaited = opening);
    if (shown) work(await during(label, post(call, {}, at(state.weight))));
  } catch (error) {
    tell([error.message]);
    if (error.expired) opening = open();
  } finally {
    writing = false;
    render();
  }
}

async function listFiles() {
  library = await get("describe");
  offer($("file"), library.files, [...library.files.keys()]);
}

async function upload(files) {
  const [added, errors] = [[], []];
  for (const file of await files) {
    await during("Reading", post("upload", file, { name: file.name })).then((n) => added.push(n), (e) => errors.push(e.message));
  }
  await listFiles();
  if (added.length) change({ file: added[0] });
  tell(errors);
}

async function jump() {
  const places = await get("doubtful", at());
  const [x, y] = places[jumps++ % places.length];
  stage.lookAt(Math.max(stage.zoom, 4), x / scene.width, y / scene.height);
  point = { x, y };
  probe();
}

function step(by) {
  const names = ["Time", "Depth", "Plane", "Channel", "Series"];
  const axes = names.map((name) => scene?.axes.findIndex((axis) => axis.name === name && axis.size > 1));
  const axis = axes.find((number) => number >= 0), next = state.position[axis] + by;
  if (next >= 0 && next < scene.axes[axis].size) change({ position: state.position.with(axis, next) });
}

$("file").onchange = () => change({ file: Number($("file").value) });
for (const id of ["model", "fusion"]) $(id).onchange = () => change({ [id]: $(id).value });
for (const id of ["guided", "composite"]) $(id).onchange = () => change({ [id]: $(id).checked });
for (const id of ["weight", "threshold", "grain"]) $(id).oninput = () => change({ [id]: $(id).valueAsNumber });
$("filter").onchange = () => change({ filter: $("filter").value || null });
$("neighbours").onchange = () => change({ neighbours: $("neighbours").selectedIndex ? Number($("neighbours").value) : "auto" });
$("sigma").oninput = () => ($("sigma").dataset.typing = "yes");
$("sigma").onchange = () => {
  const text = $("sigma").value.trim().toLowerCase().replace(",", ".") || "auto";
  delete $("sigma").dataset.typing;
  change({ sigma: Number.isFinite(Number(text)) ? Number(text) : text, sigma_type: scene?.dtype ?? null });
};
$("auto").onclick = () => change({ weight: "auto" });
$("views").onclick = ({ target }) => target.dataset.view && change({ view: target.dataset.view });
$("fit").onclick = () => stage.fit();
$("actual").onclick = () => stage.zoomBy(1 / stage.zoom);
$("save").onclick = ({ detail }) => detail > 1 || write("Saving", "save", ({ key, name }) => {
  tell([]);
  Object.assign(document.createElement("a"), { href: address("download", { key }), download: name }).click();
});
$("apply").onclick = ({ detail }) => detail > 1 || write("Denoising every file", "apply", ({ written, errors }) => {
  tell([`Wrote ${written.length} of ${library.on_disk} files${written.length ? `, such as ${written[0]}` : ""}.`, ...errors], !errors.length);
});
$("choose").onclick = () => $("upload").click();
$("upload").onchange = () => upload([...$("upload").files]).catch(failed).then(() => ($("upload").value = ""));
document.ondragover = document.ondragleave = document.ondrop = (event) => {
  event.preventDefault();
  document.body.classList.toggle("dropping", event.type === "dragover");
  if (event.type === "drop") upload(dropped(event.dataTransfer)).catch(failed);
};
// A slider that was dragged gives the arrow keys back. One that was reached by Tab keeps them.
document.onpointerup = () => document.activeElement.type === "range" && setTimeout(() => document.activeElement.blur());
document.onkeydown = (event) => {
  const [x, y] = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] }[event.key] ?? [];
  const typing = event.target.matches(x === undefined ? "#sigma, [type=number]" : "input:not([type=checkbox]), select, #divider");
  if (typing || event.ctrlKey || event.metaKey || event.altKey) return;
  const button = $("views").children[Number(event.key) - 1];
  if (x !== undefined && event.shiftKey) stage.panBy(-80 * x, -80 * y);
  else if (x) state.file + x in library.files && change({ file: state.file + x });
  else if (y) step(y);
  else if (button && !button.hidden) change({ view: button.dataset.view });
  else if ("+=-".includes(event.key)) stage.zoomBy(event.key === "-" ? 0.5 : 2);
  else if (event.key.toLowerCase() === "d" && scene) jump().catch(failed);
  else return;
  event.preventDefault();
};
addEventListener("pagehide", () => navigator.sendBeacon(address("close")));

try {
  await listFiles();
  offer($("model"), library.models);
  offer($("fusion"), library.fusions);
  Object.assign(state, library.start);
  try {
    Object.assign(state, JSON.parse(decodeURIComponent(location.hash.slice(1))));
  } catch {
    // A new page has no state in its address.
  }
  opening = open();
} catch (error) {
  failed(error);
}
