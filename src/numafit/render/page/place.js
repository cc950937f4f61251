// What is shown lives in the address, so that a link can carry it. The scroll and the focus live in the history.
const FIELDS = ["q", "sort", "cpus", "gpus", "cell"];

function readAddress() {
  const hash = location.hash.slice(1);
  // Links to the pages of release 0.1 have only the search's text, or node:NAME.
  const query = hash.includes("=") ? hash : /^node(:|%3A)/.test(hash) ? hash.replace(/:|%3A/, "=") : `q=${hash}`;
  return Object.fromEntries(new URLSearchParams(query));
}

const address = (view) => `#${new URLSearchParams(Object.entries(view).filter(([, value]) => value))}`;

function link(text, view, className = "") {
  const element = make("a", className, text);
  element.href = address(view);
  return element;
}

function keepPlace(from) {
  const section = from.closest("section")?.id;
  history.replaceState({ ...history.state, top: scrollY, section, href: from.getAttribute("href") }, "");
}

// Calls `show` with the view in the address, now and after each move through the history.
function followAddress(show, scrolled) {
  const arrive = () => {
    const [view, place] = [readAddress(), history.state ?? {}];
    for (const field of FIELDS) byId(field).value = view[field] ?? "";
    show(view);
    scrollTo(0, place.top ?? 0);
    scrolled();
    const links = [...(byId(place.section)?.querySelectorAll("a") ?? [])];
    const from = links.find((each) => each.getAttribute("href") === place.href);
    (from ?? (view.node && byId("node").querySelector("h2")))?.focus?.({ preventScroll: true });
  };
  history.scrollRestoration = "manual";
  addEventListener("popstate", arrive);
  addEventListener("click", (event) => {
    const from = event.target.closest("a");
    if (!from || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    if (from.dataset.back && history.state?.inside) return history.back();
    keepPlace(from);
    history.pushState({ inside: true }, "", from.getAttribute("href"));
    arrive();
  });
  addEventListener("input", ({ target }) => {
    const view = Object.fromEntries(FIELDS.map((field) => [field, byId(field).value]));
    history[readAddress().node ? "pushState" : "replaceState"](null, "", address(view));
    show(view);
    if (target.id === "q") scrollTo(0, 0);
    scrolled();
  });
  addEventListener("keydown", (event) => {
    if (event.key !== "/" || event.target.matches("input")) return;
    event.preventDefault();
    byId("q").focus();
    byId("q").select();
  });
  arrive();
}
