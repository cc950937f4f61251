// A searchable thing has `names`, which a word may equal, and `text`, which a word may be a part of.
function searchable(thing, names, ...texts) {
  thing.names = names.filter(Boolean).map((name) => name.toLowerCase());
  thing.text = [names, texts].flat(Infinity).join(" ").toLowerCase();
  for (const name of thing.names) knownNames.add(name);
}
const knownNames = new Set();

function namesOfPod(key, workload) {
  const [namespace, name] = [key.slice(0, key.indexOf("/")), key.slice(key.indexOf("/") + 1)];
  const owner = workload?.slice(workload.indexOf("/") + 1);
  return [key, name, workload, owner, owner && `${namespace}/${owner}`];
}

// With no regular expression, since one made of many stars can run for minutes.
function fitsPattern(name, parts) {
  let at = parts[0].length;
  if (!name.startsWith(parts[0])) return false;
  for (const part of parts.slice(1, -1)) {
    if ((at = name.indexOf(part, at)) < 0) return false;
    at += part.length;
  }
  return name.slice(at).endsWith(parts.at(-1));
}

// A word that is something's whole name finds that alone, so db-7 leaves out db-70.
function wordTest(word) {
  const parts = word.split("*");
  if (parts.length > 1) return (thing) => thing.names.some((name) => fitsPattern(name, parts));
  return knownNames.has(word) ? (thing) => thing.names.includes(word) : (thing) => thing.text.includes(word);
}

const wordsOf = (query = "") => query.toLowerCase().split(/\s+/).filter(Boolean);

// Every word must match: the node itself, or the node and one of its pods together.
function matchNode(node, tests) {
  const rest = tests.filter((test) => !test(node));
  const found = rest.length ? node.pods.filter((pod) => rest.every((test) => test(pod))) : [];
  return rest.length && !found.length ? [] : [{ node, found }];
}
