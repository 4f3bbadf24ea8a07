// A flame graph as a tree. The server's SVG is only read for its figures, and never enters the page.

// The server leaves out the narrowest frames beyond these.
const MAX_FRAMES = 10_000;
const MAX_ROWS = 256;

const inert = { createHTML: (text) => text };
const policy = globalThis.trustedTypes?.createPolicy('flamegraph', inert) ?? inert;

/** `frames` is in depth-first order, and starts with the root. */
export function parseGraph(text) {
  const svg = new DOMParser().parseFromString(policy.createHTML(text), 'image/svg+xml').documentElement;
  if (!svg.hasAttribute('data-total')) throw new Error('the flame graph is not readable');
  const [frames, path] = [[], []];
  for (const { dataset } of svg.querySelectorAll('g[data-name]')) {
    const depth = Number(dataset.depth);
    const parent = path[depth - 1];
    const frame = {
      name: dataset.name,
      id: hash(dataset.name, parent?.id),
      depth,
      start: Number(dataset.start),
      value: Number(dataset.value),
      self: Number(dataset.self),
      base: dataset.base === undefined ? undefined : Number(dataset.base),
      parent,
      children: [],
    };
    parent?.children.push(frame);
    frames.push((path[depth] = frame));
  }
  const isWhole = frames.length < MAX_FRAMES && Number(svg.dataset.rows) < MAX_ROWS && frames.every(isIntact);
  return { frames, root: frames[0], unit: svg.dataset.unit, isWhole };
}

// The server cuts very long names.
const isCut = (name) => name.endsWith('…');
const isIntact = ({ name, self, value, children }) => !isCut(name) && children.reduce((sum, child) => sum + child.value, self) >= value;

/** Names a call path in a few letters, so that a zoom fits in a link and outlasts new windows. */
function hash(name, parentId = '') {
  let [low, high] = [0x811c9dc5, 0x9e3779b9];
  for (const character of `${parentId};${name}`) {
    low = Math.imul(low ^ character.codePointAt(0), 0x01000193);
    high = Math.imul(high ^ (low >>> 13), 0x85ebca6b);
  }
  return (low >>> 0).toString(36) + (high >>> 16).toString(36);
}

/** Any part of a name in any case, or with quotes around it the exact name. */
export function matcher(search) {
  if (!search) return undefined;
  const [, exact] = /^"(.+)"$/s.exec(search) ?? [];
  if (exact) return (name) => name === exact || (isCut(name) && exact.startsWith(name.slice(0, -1)));
  const part = search.toLowerCase();
  return (name) => name.toLowerCase().includes(part);
}

/** The value of the stacks through `frame` that have a match. A match below another adds nothing. */
export function matchedValue(frame, matches) {
  if (frame.parent && matches(frame.name)) return frame.value;
  return frame.children.reduce((sum, child) => sum + matchedValue(child, matches), 0);
}

/** The package, module or class of a function: the frames of one share a colour. */
function family(name) {
  const bare = name.replace(/^[<&*]+/, '');
  return /^(?:[\w.~-]+\/)*[\w$-]+(?=\.|::)/.exec(bare)?.[0] ?? bare;
}

export const shade = (name, shades) => parseInt(hash(family(name)).slice(0, 5), 36) % shades;
