const MAPS_INLINE = 4;
data.nodes.sort((a, b) => byName(a.name, b.name));
const nodesByName = new Map(data.nodes.map((node) => [node.name, node]));
const waitingPods = data.waiting.flatMap((group) => group.reasons.flatMap((reason) => reason.pods));
const placed = groupBy(
  [
    ...data.nodes.flatMap((node) => node.pods.filter(isNew).map((pod) => ({ pod, node }))),
    ...data.passed.map((pod) => ({ pod: { ...pod, remarks: ["ends before a later stage starts"] }, node: { name: pod.node } })),
  ],
  ({ pod }) => workloadTitle(pod.key.split("/")[0], pod.workload) || shortName(pod.key),
);
for (const node of data.nodes) {
  searchable(node, [node.name], node.mode, MODE_BADGES[node.mode], node.labels, node.notes, node.taints, Object.keys(node.stock));
  for (const pod of node.pods) searchable(pod, namesOfPod(pod.key, pod.workload), data.asks[pod.asks], pod.remarks);
}
for (const group of data.waiting)
  for (const { message, pods } of group.reasons)
    for (const pod of pods) searchable(pod, namesOfPod(pod.key, group.workload), group.asks, message);

function workloadTitle(namespace, workload) {
  return workload && workload.replace("/", namespace === "default" ? " " : () => ` ${namespace}/`);
}

const nodeLink = (name, view, pod) => (nodesByName.has(name) ? link(name, { ...view, node: name, pod }) : name);

function drawTotals() {
  const totals = {};
  for (const node of data.nodes)
    for (const [resource, [free, total, added]] of Object.entries(node.stock)) {
      const before = Object.hasOwn(totals, resource) ? totals[resource] : [0, 0, 0, 0];
      totals[resource] = [free, total, added, node.closed ? free : 0].map((value, at) => before[at] + value);
    }
  const drawTotal = ([resource, [free, total, added, closed]]) => {
    const share = (100 * (total - free)) / total;
    const of = (value) => amount(resource, value);
    const details = [added && `${of(added)} by this plan`, `${of(free)} free`, closed && `${of(closed)} of them on cordoned nodes`];
    return make(
      "div",
      "total",
      make("div", "row", make("b", "share", `${free ? Math.min(99, Math.round(share)) : 100}%`), " ", make("b", "", unit(resource))),
      meter([free, total, added]),
      make("p", "requested", `${of(total - free)} of ${of(total)} requested`),
      make("p", "faint", details.filter(Boolean).join(" · ")),
    );
  };
  const fresh = sum([...placed.values()], (pods) => pods.length);
  const largest = data.nodes.reduce((most, node) => Math.max(most, SORTS.cell(node)), -1);
  put(
    "counts",
    tile(number(data.nodes.length), data.nodes.length === 1 ? "node" : "nodes"),
    tile(number(sum(data.nodes, (node) => node.pods.length) + data.passed.length - fresh), "pods already there"),
    tile(number(fresh), "placed by this plan"),
    tile(number(waitingPods.length), "waiting", waitingPods.length ? "bad" : ""),
    largest >= 0 && tile(number(largest / 1000), "CPUs in the largest free cell"),
  );
  put("totals", shownStock(totals).map(drawTotal));
}

function drawChange({ title, bad, lines }, view) {
  const drawLine = (parts) => make("li", "", parts.map((part) => (part.node ? nodeLink(part.node, view, part.pod) : part)));
  return make("article", bad ? "card bad" : "card", make("h3", "", title), paged(`change ${title}`, make("ul", "lines"), lines, 5, drawLine));
}

function drawWaiting({ group, reasons }, view) {
  const pods = reasons.flatMap((reason) => reason.pods);
  const [first, all] = [group.reasons[0].pods[0].key, sum(group.reasons, (reason) => reason.pods.length)];
  const workload = workloadTitle(group.namespace, group.workload);
  const title = workload || (pods.length > 1 ? `${shortName(pods[0].key)} and ${number(pods.length - 1)} like it` : shortName(pods[0].key));
  const running = placed.get(workload)?.length;
  const drawReason = ({ message, pods }) =>
    make(
      "div",
      "reason",
      make("p", "message", message),
      (workload || all > 1) && paged(`waiting ${first} ${message}`, make("ul", "names"), pods, 6, (pod) => make("li", "", shortName(pod.key))),
    );
  const drawRemedy = ([text, ...moves]) => make("li", "", make("span", "remedy", text), moves.map((move) => make("div", "faint", move)));
  const whom = all > 1 ? ` for ${shortName(first)}` : "";
  const help = !group.remedies
    ? make("p", "faint", "For what would help, run ", make("code", "", `numafit explain ${first}`), " with the same files.")
    : group.remedies.length
      ? [make("h4", "", `Any one of these would work${whom}`), make("ul", "remedies", group.remedies.map(drawRemedy))]
      : group.nearest && make("p", "faint", "No single change to the pod, and no move of other pods, was found that would work.");
  return make(
    "article",
    "card bad",
    make("div", "row", make("h3", "", title), make("span", "count", `${counted(pods.length, "pod")} waiting${running ? `, ${number(running)} placed` : ""}`)),
    make("p", "faint", `Asks for ${group.asks.slice(0, 3).join("; or ")}`),
    paged(`reasons ${first}`, make("div"), reasons, 2, drawReason),
    group.nearest && make("p", "", "Nearest miss: ", nodeLink(group.nearest[0], view, first), `: ${group.nearest[1]}`),
    help,
  );
}

function drawPlaced([title, pods], view) {
  const homes = [...groupBy(pods, ({ node }) => node.name)];
  const drawHome = ([name, here]) => make("li", "", nodeLink(name, view, here[0].pod.key), here.length > 1 && ` (${here.length})`);
  const remarks = [...new Set(pods.flatMap(({ pod }) => pod.remarks))];
  return make(
    "li",
    "workload",
    make("span", "", make("b", "", title), " ", make("span", "faint", counted(pods.length, "pod"))),
    make(
      "div",
      "",
      paged(`homes ${title}`, make("ul", "names"), homes, 6, drawHome),
      paged(`remarks ${title}`, make("div"), remarks, 2, (remark) => make("p", "warning", remark)),
    ),
  );
}

function showOverview(view, tests) {
  const passes = (pod) => tests.every((test) => test(pod));
  const waiting = data.waiting
    .map((group) => ({ group, reasons: group.reasons.map((each) => ({ ...each, pods: each.pods.filter(passes) })).filter(({ pods }) => pods.length) }))
    .filter(({ reasons }) => reasons.length);
  const matches = data.nodes.flatMap((node) => matchNode(node, tests));
  const listed = withRoom(matches, view);
  const visible = {
    changes: !tests.length && data.changes.length,
    full: !tests.length,
    waiting: waiting.length,
    placed: !tests.length && placed.size,
    room: matches.length,
    nothing: tests.length && !matches.length && !waiting.length,
  };
  for (const [id, shown] of Object.entries(visible)) byId(id).hidden = !shown;
  const waits = sum(waiting, ({ reasons }) => sum(reasons, ({ pods }) => pods.length));
  const exact = wordsOf(view.q).find((word) => knownNames.has(word));
  const hint = exact ? ` Only the exact name is shown; ${exact}* finds more.` : "";
  put("found", tests.length > 0 && `Found ${counted(matches.length, "node")} and ${counted(waits, "waiting pod")}.${hint}`);
  put("change-list", paged("changes", make("div", "cards"), data.changes, 8, (change) => drawChange(change, view)));
  put("waiting-list", paged("waiting", make("div", "cards"), waiting, 6, (each) => drawWaiting(each, view)));
  put("placed-list", paged("placed", make("ul", "card"), [...placed], 5, (each) => drawPlaced(each, view)));
  put("listed", listed.length < data.nodes.length ? `${number(listed.length)} of ${counted(data.nodes.length, "node")}` : counted(listed.length, "node"));
  listNodes(listed, view);
  put("maps", listed.length <= MAPS_INLINE && listed.map((each) => drawNode(each)));
}

function show({ node: name, pod: key, ...view }) {
  const [node, tests] = [nodesByName.get(name), wordsOf(view.q).map(wordTest)];
  byId("overview").hidden = Boolean(node);
  byId("node").hidden = !node;
  document.title = node ? `${node.name} · numafit plan` : "numafit plan";
  if (!node) {
    put("node");
    return showOverview(view, tests);
  }
  const back = link("← All nodes", view);
  back.dataset.back = "true";
  const found = key ? node.pods.filter((pod) => pod.key === key) : (matchNode(node, tests)[0]?.found ?? []);
  put("node", make("p", "", back), drawNode({ node, found }, "h2"), make("p", "row faint", node.labels.map((label) => make("span", "", label))));
}

for (const button of document.querySelectorAll("nav button")) {
  button.onclick = () => {
    if (!byId(button.value).offsetParent) document.querySelector("h1 a").click();
    byId(button.value).querySelector("h2").focus({ preventScroll: true });
    byId(button.value).scrollIntoView();
  };
}
document.querySelector("nav [value=waiting]").hidden = !data.waiting.length;
for (const each of document.querySelectorAll(".gpus")) each.hidden = !data.nodes.some((node) => node.stock.GPUs);
put("summary", data.summary, data.changes.filter((card) => card.bad).map((card) => make("span", "worse", ` ${card.title}.`)));
drawTotals();
followAddress(show, drawRowsInView);
