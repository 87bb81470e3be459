// Files from a drop, with those inside any folders.

async function filesOf(entry) {
  if (entry.isFile) return [await new Promise((found, failed) => entry.file(found, failed))];
  const [reader, files] = [entry.createReader(), []];
  for (let batch; (batch = await new Promise((found, failed) => reader.readEntries(found, failed))).length; ) {
    for (const child of batch) if (!child.name.startsWith(".")) files.push(...(await filesOf(child)));
  }
  return files.sort((a, b) => a.name.localeCompare(b.name, undefined, { numeric: true }));
}

export async function dropped(transfer) {
  const items = [...transfer.items].filter((item) => item.kind === "file");
  const found = items.map((item) => (item.webkitGetAsEntry() ? filesOf(item.webkitGetAsEntry()) : [item.getAsFile()]));
  return (await Promise.all(found)).flat();
}
