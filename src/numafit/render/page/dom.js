const data = JSON.parse(document.getElementById("data").textContent);
const byId = (id) => document.getElementById(id);

// Strings become text nodes, so nothing from a manifest is ever read as markup.
function make(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  element.append(...children.flat(Infinity).filter(Boolean));
  return element;
}

const put = (id, ...children) => byId(id).replaceChildren(...children.flat(Infinity).filter(Boolean));
const number = (value) => value.toLocaleString("en", { maximumFractionDigits: 2 });
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
const sum = (items, of) => items.reduce((total, item) => total + of(item), 0);
const byName = new Intl.Collator("en", { numeric: true }).compare;
const shortName = (key) => key.replace(/^default\//, "");

function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) (groups.get(keyOf(item)) ?? groups.set(keyOf(item), []).get(keyOf(item))).push(item);
  return groups;
}

function bytes(amount) {
  const power = Math.min(6, Math.max(0, Math.floor(Math.log2(amount) / 10)));
  return `${number(Math.floor((amount / 1024 ** power) * 10) / 10)}${["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"][power]}`;
}

function tile(figure, label, className = "") {
  return make("div", `tile ${className}`, make("b", "", figure), " ", make("span", "", label));
}

// How much of each list the reader has opened. It outlasts a redraw, so that Back finds the list as it was.
const opened = new Map();

// Fills the box with `step` items, and more at each press of the button. The focus goes to the first new one.
function paged(key, box, items, step, draw) {
  const button = make("button", "more");
  const showUpTo = (count) => {
    box.append(...items.slice(box.children.length, count).map(draw));
    button.hidden = count >= items.length;
    button.textContent = `Show more (${number(items.length - count)} left)`;
  };
  button.onclick = () => {
    const first = box.children.length;
    opened.set(key, first + Math.max(step, 20));
    showUpTo(opened.get(key));
    box.children[first].tabIndex = -1;
    box.children[first].focus();
  };
  showUpTo(opened.get(key) ?? step);
  return [box, items.length > box.children.length && button];
}
