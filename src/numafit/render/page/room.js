// The list of nodes. Its rows have one height, and only those in view exist.
const SPARE_ROWS = 4;
const freeIn = (node, resource) => node.stock[resource]?.[0] ?? 0;
const largestCell = (node) => Math.max(-1, ...Object.values(node.cells).map((cell) => (cell.cpu ? cell.cpu[0] - (cell.cpu[0] % 1000) : -1)));
const cpuShare = (node) => (node.stock.cpu ? 1 - node.stock.cpu[0] / node.stock.cpu[1] : 0);
const open = (measure) => (node) => (node.closed ? -Infinity : measure(node));
const SORTS = {
  cpus: open((node) => freeIn(node, "cpu")),
  gpus: open((node) => freeIn(node, "GPUs")),
  memory: open((node) => freeIn(node, "memory")),
  cell: open(largestCell),
  full: cpuShare,
  new: (node) => node.pods.filter(isNew).length,
};

// A cordoned node has no room for anyone.
function withRoom(matches, view) {
  const [cpus, gpus, cell] = [view.cpus * 1000, Number(view.gpus), view.cell * 1000].map((least) => least || 0);
  const enough = (node) => freeIn(node, "cpu") >= cpus && freeIn(node, "GPUs") >= gpus && (!cell || largestCell(node) >= cell);
  const kept = cpus || gpus || cell ? matches.filter(({ node }) => !node.closed && enough(node)) : matches;
  if (!Object.hasOwn(SORTS, view.sort ?? "")) return kept;
  return kept.map((each) => ({ ...each, key: SORTS[view.sort](each.node) })).sort((a, b) => b.key - a.key || 0);
}

function drawRow({ node, found }, view) {
  const [fresh, largest] = [node.pods.filter(isNew).length, largestCell(node)];
  const note = node.notes[0] ?? (node.taints.length > 0 && `tainted ${node.taints[0]}`);
  const about = found.length
    ? `has ${found.slice(0, 5).map((pod) => shortName(pod.key)).join(", ")}${found.length > 5 ? " and more" : ""}`
    : `${counted(node.pods.length, "pod")}${fresh ? `, ${fresh} new` : ""} · ${MODE_BADGES[node.mode]}`;
  const name = make("span", "title", make("b", "name", node.name), " ", make("span", "faint", note && make("span", "warning", `${note} · `), about));
  name.title = name.textContent;
  const gauges = ["cpu", "memory", "GPUs"].map((resource) => (node.stock[resource] ? gauge(resource, node.stock[resource]) : make("span")));
  const cell = make("span", "largest", largest < 0 ? "cells unknown" : `largest free cell: ${counted(largest / 1000, "CPU")}`);
  return link([name, gauges, cell], { ...view, node: node.name }, "node");
}

const rows = { matches: [], view: {}, drawn: new Map() };

function listNodes(matches, view) {
  Object.assign(rows, { matches, view, drawn: new Map() });
  put("rows");
  byId("rows").style.setProperty("--count", matches.length);
}

function drawRowsInView(also) {
  const [box, { matches, drawn }] = [byId("rows"), rows];
  const { top, height } = box.getBoundingClientRect();
  if (!height) return;
  const rowHeight = height / matches.length;
  const first = Math.max(0, Math.min(matches.length - 1, Math.floor(-top / rowHeight)) - SPARE_ROWS);
  const last = Math.max(0, Math.ceil((innerHeight - top) / rowHeight)) + SPARE_ROWS;
  // The focused row and its neighbours stay, so that Tab goes on from there.
  const focused = also ?? Number(document.activeElement.closest("#rows li")?.dataset.index);
  const near = Number.isNaN(focused) ? [] : [focused - 1, focused, focused + 1];
  const wanted = new Set([...near, ...Array.from({ length: last - first }, (_, n) => first + n)].filter((at) => matches[at]));
  for (const [at, row] of drawn) if (!wanted.has(at) && drawn.delete(at)) row.remove();
  for (const at of wanted) {
    if (drawn.has(at)) continue;
    const row = make("li", "", drawRow(matches[at], rows.view));
    row.setAttribute("aria-posinset", at + 1);
    row.setAttribute("aria-setsize", matches.length);
    row.dataset.index = at;
    row.style.setProperty("--index", at);
    box.insertBefore(row, [...box.children].find((other) => other.dataset.index > at) ?? null);
    drawn.set(at, row);
  }
}

byId("rows").onkeydown = (event) => {
  const [at, last] = [Number(event.target.closest("li").dataset.index), rows.matches.length - 1];
  const to = { ArrowDown: at + 1, ArrowUp: at - 1, PageDown: at + 10, PageUp: at - 10, Home: 0, End: last }[event.key];
  if (to === undefined || event.altKey) return;
  event.preventDefault();
  const next = Math.max(0, Math.min(last, to));
  drawRowsInView(next);
  rows.drawn.get(next).firstChild.focus();
};
for (const event of ["scroll", "resize", "focusin"]) addEventListener(event, () => drawRowsInView());
