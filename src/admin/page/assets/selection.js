// Turns the parameters of a link into a service, a sample type and ranges of windows, and loads their figures.

import { get, getText } from './api.js';
import { parseGraph } from './flame-model.js';
import { period, quantity } from './format.js';
import { barsIn, lastWhole, rangeOf, toBars } from './timeline.js';

const MAX_FUNCTIONS = 1000;

/** The service shown when a link names none. It stays, although others come later. */
let usualService;

/** What could not be had is left undefined: `service`, then `bars`, then `top` and `graph`. */
export async function loadSelection(params, previous = {}) {
  const listing = await get('profiles');
  const held = listing.services.filter(({ windows }) => windows > 0);
  usualService = (held.find(({ name }) => name === usualService) ?? held[0])?.name;
  const named = held.filter(({ name }) => name === (params.service ?? usualService));
  const originIn = (service) => service?.origins.find(({ name }) => name === params.origin);
  // A target's link names the service that it was scraped as, which a processor may have renamed.
  const service = [...named, ...held].find(originIn) ?? named[0];
  const origin = originIn(service);
  if (!service || (params.origin && !origin)) return { listing, held };

  const type = typeOf(service, params);
  const series = { service: service.name, origin: origin?.name, kind: type.kind, type: `${type.type}/${type.unit}` };
  const known = { listing, held, service, origin, type };
  const listed = await get('profiles', series).catch(noneHeld);
  const [bars, omitted] = [toBars(listed), listed.omitted_windows];
  if (!bars.length) return known;

  const range = rangeFrom(params, bars, omitted);
  const base = params.base && (parseRange(params.base) ?? rangeBefore(range, bars));
  const [picked, basePicked] = [barsIn(bars, range), base ? barsIn(bars, base) : []];
  Object.assign(known, { bars, omitted, picked, basePicked });
  if (!picked.length || (base && !basePicked.length)) return known;

  const query = { ...series, from: iso(range.from), to: iso(range.to), base_from: iso(base?.from), base_to: iso(base?.to) };
  // Merging is the costly part, so it is asked for again only when its windows have changed.
  const version = JSON.stringify([query, params.sort, picked, basePicked, omitted]);
  if (version === previous.version) return { ...previous, ...known };
  const top = await get('profiles/top', { ...query, limit: MAX_FUNCTIONS, sort: params.sort === 'total' ? 'total' : 'self' });
  const graph = parseGraph(await getText('profiles/flamegraph', query));
  return { ...known, version, query, top, graph };
}

function noneHeld(error) {
  if (error.status !== 404) throw error;
  return { windows: [] };
}

function typeOf({ types }, params) {
  const usualKind = (types.find(({ kind }) => kind === params.kind) ?? types.find(({ kind }) => kind === 'cpu') ?? types[0]).kind;
  const ofKind = types.filter(({ kind }) => kind === usualKind);
  return ofKind.find(({ type }) => type === params.type) ?? ofKind.find(({ is_default }) => is_default) ?? ofKind[0];
}

/** `range` is `latest`, a number of seconds before the latest window's end, two times, or absent for all. */
function rangeFrom({ range = '' }, bars, omitted) {
  const latest = bars.at(-1);
  if (range === 'latest') return rangeOf(lastWhole(bars), lastWhole(bars));
  if (!/^\d+$/.test(range)) return parseRange(range) ?? { to: latest.last };
  const from = Math.max(0, latest.to - range * 1000);
  // The range also takes the windows that are too old to have a bar.
  if (omitted && from < bars[0].first) return { from, to: latest.last };
  return rangeOf(bars.find((bar) => bar.first > from) ?? latest, latest);
}

/** As many windows again, just before the range. */
function rangeBefore(range, bars) {
  const picked = barsIn(bars, range);
  const start = bars.indexOf(picked[0]);
  return start > 0 ? rangeOf(bars[Math.max(0, start - picked.length)], bars[start - 1]) : { from: 0, to: 0 };
}

export const rangeText = ({ from, to }) => `${from}-${to}`;

function parseRange(text) {
  const [, from, to] = /^(\d{1,14})-(\d{1,14})$/.exec(text) ?? [];
  return from && { from: Number(from), to: Number(to) };
}

const iso = (time) => (time === undefined ? undefined : new Date(time).toISOString());

/** A selection's total, with what it is a total of. */
export function totalOf({ total, unit, description, from, to }) {
  return `${quantity(total, unit)}, ${description}, ${period(from, to)}`;
}
