"use strict";

const plan = JSON.parse(document.getElementById("data").textContent);
const search = document.getElementById("search");
const WIDE_CPUS = 100;
const PODS_AT_FIRST = 12;

// Strings become text nodes, so nothing from a manifest is ever read as markup.
function make(tag, className, ...children) {
  const element = document.createElement(tag);
  element.className = className;
  element.append(...children.flat().filter(Boolean));
  return element;
}

// Shows `step` items, and more at each press of the button.
function paged(box, button, items, step, draw) {
  let shown = 0;
  const more = () => {
    box.append(...items.slice(shown, shown + step).map(draw));
    shown += step;
    button.hidden = shown >= items.length;
    button.textContent = `Show more (${items.length - shown} left)`;
  };
  box.replaceChildren();
  button.onclick = more;
  more();
}

function fill(id, title, items, step, draw) {
  const section = document.getElementById(id);
  section.hidden = !items.length;
  section.querySelector("h2").textContent = title;
  paged(section.querySelector(".items"), section.querySelector(":scope > button"), items, step, draw);
}

function tile(text, [, meaning, colour, solid], title = meaning) {
  const element = make("span", `cpu${colour ? " marked" : ""}${solid ? " solid" : ""}`, text);
  element.style.setProperty("--colour", colour);
  element.title = title;
  return element;
}

function drawDevice({ branches, label, note, holders }, node) {
  const drawHolder = (name) => {
    const colour = node.legend.find((mark) => mark[1] === name && /^[a-z]/i.test(mark[0]))?.[2];
    return tile(name, ["", name, colour, Boolean(colour)]);
  };
  const notes = note.split("  ").filter(Boolean).map((part) => make("span", "faint", part));
  return make("div", "device", make("span", "branches", branches), make("div", "row", label, notes, holders.map(drawHolder)));
}

function drawCell(cell, node, picked) {
  const drawCpu = (cpu) => {
    const mark = node.legend[node.marks[cpu]];
    const element = tile([`${cpu}`, mark[2] && make("small", "", mark[0])], mark, `CPU ${cpu}: ${mark[1]}`);
    element.classList.toggle("aside", picked.size > 0 && !picked.has(mark[1]));
    return element;
  };
  const drawGroup = ([label, cores]) =>
    make("div", "", make("div", "faint", label), make("div", "cores", cores.map((core) => make("div", "core", core.map(drawCpu)))));
  const facts = [cell.socket, ...(node.cells[cell.title] ?? [])].filter(Boolean).map((fact) => make("span", "faint", fact));
  const heading = make("div", "row", make("b", "", cell.title), facts, cell.warning && make("span", "warning", cell.warning));
  const devices = (plan.trees[node.devices?.[cell.title]] ?? []).map((line) => drawDevice(line, node));
  const groups = make("div", "groups", (cell.groups ?? []).map(drawGroup));
  return make("div", "cell", heading, groups, devices.length && make("div", "devices", devices));
}

function drawPod(pod, node) {
  const marks = (node.legend ?? []).filter((mark) => mark[1] === pod.name && /^[a-z]/i.test(mark[0]));
  const remarks = (pod.remarks ?? []).map((remark) => make("div", "warning", remark));
  const name = make("td", "", pod.name, " ", !pod.asks && make("span", "badge", "already there"), remarks);
  name.title = pod.asks ?? "";
  const where = [pod.cells && `cell ${pod.cells}`, pod.cpus].filter(Boolean).join(" · ");
  return make("tr", "", make("td", "", marks.map((mark) => tile(mark[0], mark))), name, make("td", "", where));
}

function drawNode({ node, pods }) {
  const layout = plan.layouts[node.layout];
  const picked = new Set(pods.length < node.pods.length ? pods.map((pod) => pod.name) : []);
  const known = layout?.cells ?? Object.keys(node.cells).map((title) => ({ title }));
  const outside = Object.keys(node.devices ?? {}).filter((title) => !known.some((cell) => cell.title === title));
  const cells = [...known, ...outside.map((title) => ({ title }))];
  const others = (node.legend ?? []).filter((mark) => mark[2] && !/^[a-z]/i.test(mark[0]));
  const [table, button] = [make("table", ""), make("button", "")];
  paged(table, button, pods, PODS_AT_FIRST, (pod) => drawPod(pod, node));
  return make(
    "article",
    node.marks?.length > WIDE_CPUS ? "wide" : "",
    make("div", "row", make("h3", "", node.name), make("span", "badge", node.mode), make("span", "faint", layout?.summary)),
    make("p", "faint", `Not requested: ${node.stock.join(", ") || "nothing"}`),
    node.notes.map((note) => make("p", "warning", note)),
    make("div", "cells", cells.map((cell) => drawCell(cell, node, picked))),
    make("div", "row faint", others.map((mark) => make("span", "", `${mark[0]} ${mark[1]}`))),
    table,
    button,
  );
}

function drawChip({ node }) {
  const bars = node.cpus.map(([free, total]) => {
    const bar = make("span", "bar");
    bar.style.setProperty("--used", `${100 - (100 * free) / total}%`);
    return bar;
  });
  const chip = make("button", node.notes.length ? "chip noted" : "chip", node.name, make("span", "bars", bars));
  chip.title = [node.mode, `${node.pods.length} pods`, `free CPUs: ${node.cpus.map(([free]) => free).join(", ")}`].join("; ");
  chip.onclick = () => (location.hash = encodeURIComponent(`node:${node.name}`));
  return chip;
}

function drawWaiting({ message, pods }) {
  const [list, button] = [make("div", ""), make("button", "")];
  paged(list, button, pods, 5, ([name, asks]) => make("div", "row", make("b", "", name), make("span", "faint", asks)));
  return make("article", "", list, make("p", "", message), button);
}

const lower = (...parts) => parts.flat().join(" ").toLowerCase();
for (const node of plan.nodes) {
  node.text = lower(node.name, node.mode, node.labels, node.notes, node.stock.map((amount) => amount.split(" ")[1]));
  for (const pod of node.pods) pod.text = lower(pod.name, pod.asks, pod.remarks);
}

// Every word must occur: in the node itself, or in the node and one of its pods together.
function matchNode(node, words) {
  const rest = words.filter((word) => (word.startsWith("node:") ? word !== `node:${node.name.toLowerCase()}` : !node.text.includes(word)));
  const pods = node.pods.filter((pod) => rest.every((word) => pod.text.includes(word)));
  return rest.length && !pods.length ? [] : [{ node, pods }];
}

function show() {
  const words = search.value.toLowerCase().split(/\s+/).filter(Boolean);
  const nodes = plan.nodes.flatMap((node) => matchNode(node, words));
  const matches = (...texts) => words.every((word) => lower(...texts).includes(word));
  const waiting = plan.waiting
    .map(({ message, pods }) => ({ message, pods: pods.filter((pod) => matches(pod, message)) }))
    .filter(({ pods }) => pods.length);
  const news = ({ node }) => node.pods.some((pod) => pod.asks);
  const count = words.length ? `${nodes.length} of ${plan.nodes.length}` : nodes.length;
  fill("waiting", `Waiting pods (${waiting.reduce((sum, { pods }) => sum + pods.length, 0)})`, waiting, 5, drawWaiting);
  fill("fleet", `Fleet (${count})`, nodes, 60, drawChip);
  fill("nodes", "Core maps", [...nodes.filter(news), ...nodes.filter((each) => !news(each))], 24, drawNode);
  document.getElementById("nothing").hidden = !words.length || nodes.length + waiting.length > 0;
}

// The search lives in the address, so that a link to the file can carry it and Back undoes a click.
function follow() {
  search.value = new URLSearchParams(`q=${location.hash.slice(1)}`).get("q");
  show();
}

document.getElementById("summary").textContent = plan.summary;
search.oninput = () => {
  history.replaceState(null, "", `#${encodeURIComponent(search.value)}`);
  show();
};
window.onhashchange = follow;
follow();
