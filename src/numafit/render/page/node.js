// One node: what it has free, its cores and devices, and its pods.
const PODS_AT_FIRST = 20;
const MODES = {
  pin: "numafit picks the CPUs on this node, and its agent enforces them.",
  predict: "The kubelet picks the CPUs on this node, and numafit works out what it will do.",
  "no report": "Nothing reports this node's cells, so it takes only pods that ask for no alignment.",
};
const MODE_BADGES = { pin: "numafit pins", predict: "kubelet pins", "no report": "no report" };

const inBytes = (resource) => resource === "memory" || resource.startsWith("hugepages-");
const amount = (resource, value) => (inBytes(resource) ? bytes(value) : number(resource === "cpu" ? value / 1000 : value));
const unit = (resource) => (resource === "cpu" ? "CPUs" : resource);
const freeOf = (resource, [free, total]) =>
  `${amount(resource, free)} of ${amount(resource, total)}${resource === "memory" ? "" : ` ${unit(resource)}`} free`;
const isNew = (pod) => "remarks" in pod;
const isLetter = ([symbol]) => /^[a-z]/i.test(symbol);

function meter([free, total, added = 0]) {
  const part = (className, share) => {
    const element = make("span", className);
    element.style.width = `${(100 * share) / total}%`;
    return element;
  };
  const fresh = Math.min(added, total - free);
  return make("span", "meter", part("used", total - free - fresh), part("added", fresh));
}

const gauge = (resource, left) => make("span", "gauge", make("span", "", freeOf(resource, left)), meter(left));

function swatch(text, [, meaning, colour, solid], title = meaning) {
  const element = make("span", `cpu${colour ? " marked" : ""}${solid ? " solid" : ""}`, text);
  element.style.setProperty("--colour", colour);
  element.title = title;
  return element;
}

function drawDevice({ branches, label, note, holders }, node) {
  const drawHolder = (name) => {
    const colour = node.legend.find((mark) => mark[1] === name && isLetter(mark))?.[2];
    return swatch(name, ["", name, colour, Boolean(colour)]);
  };
  const notes = note.split("  ").filter(Boolean).map((part) => make("span", "faint", part));
  return make("div", "device", make("span", "branches", branches), make("div", "row", label, notes, holders.map(drawHolder)));
}

function drawCell(cell, node, picked) {
  const drawCpu = (cpu) => {
    const mark = node.legend[node.marks[cpu]];
    const text = [`${cpu}`, mark[2] && make("small", "", mark[0])];
    const element = swatch(text, mark, `CPU ${cpu}: ${mark[2] ? mark[1] : "shared pool"}`);
    element.classList.toggle("pool", !mark[2]);
    element.classList.toggle("picked", isLetter(mark) && picked.has(mark[1]));
    return element;
  };
  const drawGroup = ([label, cores]) =>
    make("div", "", make("div", "faint", label), make("div", "cores", cores.map((core) => make("div", "core", core.map(drawCpu)))));
  const amounts = Object.entries(node.cells[cell.title] ?? {}).map(([resource, left]) => freeOf(resource, left));
  const facts = [cell.socket, ...amounts].filter(Boolean).map((fact) => make("span", "faint", fact));
  const heading = make("div", "row", make("b", "", cell.title), facts, cell.warning && make("span", "warning", cell.warning));
  const devices = (data.trees[node.devices?.[cell.title]] ?? []).map((line) => drawDevice(line, node));
  const groups = make("div", "groups", (cell.groups ?? []).map(drawGroup));
  return make("div", "cell", heading, groups, devices.length && make("div", "devices", devices));
}

function drawKey(node) {
  const [asked, size] = node.pool;
  const pool = `shared pool: pods request ${amount("cpu", asked)} of its ${amount("cpu", size)} CPUs, and the shading shows that share`;
  const others = node.legend.filter((mark) => mark[2] && !isLetter(mark));
  const entry = (sample, text) => make("span", "", sample, " ", text);
  return make(
    "p",
    "row faint key",
    entry(make("span", "cpu pool", "\u00a0"), pool),
    node.legend.some((mark) => isLetter(mark) && mark[3]) && "A capital letter is a pod that has the CPU to itself.",
    node.legend.some((mark) => isLetter(mark) && !mark[3]) && make("span", "", "A small letter is a pod that is bound to it and shares it."),
    others.map((mark) => entry(swatch(mark[0], mark), mark[1])),
    make("span", "", "A column is a core."),
  );
}

function drawPod(pod, node, picked) {
  const name = shortName(pod.key);
  const marks = (node.legend ?? []).filter((mark) => mark[1] === name && isLetter(mark));
  const remarks = (pod.remarks ?? []).map((remark) => make("div", "warning", remark));
  const title = [make("b", "name", name), " ", isNew(pod) && make("span", "badge new", "placed by this plan")];
  const where = [pod.cells && `cell ${pod.cells}`, pod.cpus].filter(Boolean).join(" · ");
  return make(
    "li",
    picked.has(name) ? "pod picked" : "pod",
    make("span", "", marks.map((mark) => swatch(mark[0], mark))),
    make("div", "", title, make("div", "faint", data.asks[pod.asks]), remarks),
    make("span", "faint where", where),
  );
}

// The pods in `found` are marked and come first. The others stay, since they are what shares the cell.
function drawNode({ node, found }, headingTag = "h3") {
  const layout = data.layouts[node.layout];
  const picked = new Set(found.map((pod) => shortName(pod.key)));
  const known = layout?.cells ?? Object.keys(node.cells).map((title) => ({ title }));
  const outside = Object.keys(node.devices ?? {}).filter((title) => !known.some((cell) => cell.title === title));
  const cells = [...known, ...outside.map((title) => ({ title }))];
  const rank = (pod) => (found.includes(pod) ? 0 : found.some((each) => each.cells && each.cells === pod.cells) ? 1 : isNew(pod) ? 2 : 3);
  const pods = [...node.pods].sort((a, b) => rank(a) - rank(b));
  const heading = make(headingTag, "", node.name);
  heading.tabIndex = -1;
  const card = make(
    "article",
    "card",
    make("div", "row", heading, make("span", "faint", layout?.summary)),
    make("p", "faint", MODES[node.mode]),
    [...node.notes, ...node.taints.map((taint) => `tainted ${taint}`)].map((note) => make("p", "warning", note)),
    make("div", "gauges", shownStock(node.stock).map(([resource, left]) => gauge(resource, left))),
    make("div", "cells", cells.map((cell) => drawCell(cell, node, picked))),
    layout && drawKey(node),
    paged(`pods of ${node.name}`, make("ul", "pods"), pods, PODS_AT_FIRST, (pod) => drawPod(pod, node, picked)),
  );
  if (node.pool) card.style.setProperty("--load", `${Math.min(100, (100 * node.pool[0]) / (node.pool[1] || 1))}%`);
  return card;
}

// "GPUs" sums the GPU resources, so beside just one of them it says nothing new.
function shownStock(stock) {
  const order = (resource) => ["GPUs", "memory", "cpu"].indexOf(resource);
  const repeats = ([resource, left]) => /[/]gpu$/.test(resource) && `${left}` === `${stock.GPUs}`;
  return Object.entries(stock).filter((entry) => !repeats(entry)).sort(([a], [b]) => order(b) - order(a));
}
