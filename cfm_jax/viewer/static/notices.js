// Messages and progress. Names and messages only ever reach the page as text.

import { get } from "./calls.js";

export const $ = (id) => document.getElementById(id);

export function tell(lines, good = false) {
  $("message-text").textContent = lines.join("\n");
  $("message").classList.toggle("good", good);
  $("message").hidden = !lines.length;
}

let waiting = 0;

// Shows progress if `work` takes long.
export async function during(label, work) {
  waiting++;
  const timer = setInterval(async () => {
    if ($("busy").hidden) $("progress").removeAttribute("value");
    if ($("busy").hidden || waiting === 1) $("doing").textContent = label;
    $("busy").hidden = false;
    const share = await get("progress").catch(() => 0);
    if (share > 0 && share < 0.999) $("progress").value = share;
  }, 250);
  try {
    return await work;
  } finally {
    clearInterval(timer);
    if (!--waiting) $("busy").hidden = true;
  }
}

$("dismiss").onclick = () => tell([]);
