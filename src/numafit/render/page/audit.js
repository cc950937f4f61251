const TRENDS = { new: "worse", worse: "worse", better: "better", gone: "better" };
const complaints = data.workloads.flatMap((workload) => workload.complaints);
for (const { namespace, workload, complaints } of data.workloads)
  for (const complaint of complaints)
    complaint.pods = complaint.pods.map(([name, node, message]) => {
      const pod = { name, node, message };
      searchable(pod, [...(name ? namesOfPod(`${namespace}/${name}`, workload) : []), namespace, node], complaint.kind, message);
      return pod;
    });

function drawComplaint({ kind, sum, remedy, pods }, key) {
  const drawPod = ({ name, node, message }) => make("li", "", name && [make("b", "name", name), ` on ${node || "?"}: `], `${message}.`);
  return make(
    "div",
    "complaint",
    make("p", "row", make("span", "badge", kind), make("span", "faint", sum)),
    paged(key, make("ul", "lines"), pods, 2, drawPod),
    make("p", "remedy", make("b", "", "Change: "), remedy),
  );
}

function drawWorkload({ title, cost, complaints }) {
  const heading = make("div", "row", make("h3", "", title), make("span", "count", cost));
  return make("article", "card", heading, complaints.map((each, at) => drawComplaint(each, `${title} ${at}`)));
}

function drawDifference([title, kind, before, now, trend]) {
  const figures = make("span", "", `${kind}: ${before} → ${now} `, make("b", TRENDS[trend], trend));
  return make("li", "workload", make("b", "", title), figures);
}

function show() {
  const [tests, kind] = [wordsOf(byId("q").value).map(wordTest), byId("kind").value];
  const narrowed = (each) => ({ ...each, pods: each.pods.filter((pod) => tests.every((test) => test(pod))) });
  const kept = (each) => each.pods.length && (!kind || each.kind === kind);
  const workloads = data.workloads
    .map((workload) => ({ ...workload, complaints: workload.complaints.map(narrowed).filter(kept) }))
    .filter((workload) => workload.complaints.length);
  byId("cost").hidden = tests.length > 0;
  byId("since").hidden = tests.length > 0 || !data.since;
  put("listed", `${number(workloads.length)} of ${counted(data.workloads.length, "workload")}`);
  put("workloads", paged("workloads", make("div", "stack"), workloads, 10, drawWorkload));
}

put("summary", data.headline, data.time && make("span", "faint", ` ${data.time}`));
put("counts", data.totals.map(({ now, label, before, found }) => tile(now, [label, before && make("div", "", ` before: ${before}`)], found ? "bad" : "")));
put("kind", new Option("any", ""), [...new Set(complaints.map((each) => each.kind))].map((kind) => new Option(kind)));
put("gaps", data.unseen.map((text) => make("li", "", text)));
put("trends", data.since?.headline);
put("differences", paged("differences", make("ul"), data.since?.rows ?? [], 8, drawDifference));
byId("differences").hidden = !data.since?.rows.length;
byId("findings").hidden = !data.workloads.length;
byId("unseen").hidden = !data.unseen.length;
addEventListener("input", show);
show();
