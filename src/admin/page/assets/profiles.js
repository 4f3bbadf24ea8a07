// Flame graphs of the recent profiles, with their top functions.

import { absolute } from './api.js';
import { h, slot } from './dom.js';
import { FlameGraph } from './flame-graph.js';
import { matchedValue, matcher } from './flame-model.js';
import { bytes, difference, percent, period, plural, quantity, shellWord } from './format.js';
import { change, link, linkWith } from './route.js';
import { loadSelection, rangeText } from './selection.js';
import { timeline } from './timeline.js';
import { topFunctions } from './top.js';
import { choices, command, empty, heading, icon, prose, searchBox } from './widgets.js';

const RANGES = [['Latest', 'latest'], ['1 min', '60'], ['5 min', '300'], ['All', undefined]];

const flame = new FlameGraph((zoom) => change({ zoom }));

export default {
  name: 'profiles',
  title: 'Flame graphs',
  shortTitle: 'Profiles',
  load: (params, _status, previous) => loadSelection(params, previous),

  render(data, params) {
    if (!data.service) return nothingHeld(data, params);
    return [
      h('section.card.picker', pickers(data, params), data.bars && timelines(data, params)),
      data.top ? [graph(data, params), topFunctions(data.top, params), takeAway(data)] : nothingPicked(data),
      h('footer.muted', `Recent profiles take ${bytes(data.listing.bytes)} of ${bytes(data.listing.max_bytes)}. When that is full, the oldest windows go.`),
    ];
  },
};

function nothingHeld({ listing, held }, params) {
  if (!listing.max_bytes) {
    return empty('Recent profiles are not kept', h('p', prose('Set `service.admin.recent_profiles` to a size, such as `4MiB`.')));
  }
  if (held.length) {
    return empty(['Nothing is held of ', h('code', params.origin ?? params.service)],
      h('p', 'No profile of it has come through a pipeline, or its windows have made room for newer ones.'),
      h('p', h('a', { href: link('profiles') }, 'Show what is held')));
  }
  return empty('No profile is held yet',
    h('p', 'The first one appears here by itself, as soon as it has come through a pipeline.'),
    listing.evicted_windows > 0 && h('p', prose('Those so far did not fit: raise `service.admin.recent_profiles`.')),
    h('p', 'If none comes, the ', h('a', { href: link('') }, 'overview'), ' says why.'));
}

function nothingPicked({ bars, picked }) {
  if (!bars) return empty('Nothing is held of this sample type', h('p', 'Choose another one above.'));
  if (picked.length) return empty('The baseline has no window', h('p', 'Pick its windows in the lower strip, or wait for a second window.'));
  return empty('These windows are no longer held', h('p', 'Pick others above, or ', h('a', { href: linkWith({ range: null, base: null }) }, 'show all'), '.'));
}

function select(label, options, choose) {
  return h('label.field', { key: label }, h('span', label),
    h('select', { onchange: ({ target }) => choose(target.selectedIndex) }, options.map(([text, isChosen], index) =>
      h('option', { value: index, selected: isChosen }, text))));
}

function pickers({ held, service, origin, type, bars }, params) {
  const origins = [undefined, ...service.origins];
  const comparison = params.base ? { base: null } : { base: 'before', range: params.range ?? 'latest' };
  return h('div.toolbar',
    select('Service', held.map((other) => [other.name, other === service]), (index) =>
      location.assign(link('profiles', { service: held[index].name, kind: params.kind, type: params.type }))),
    service.origins.length > 1 && select('Origin', origins.map((other) => [other?.instance ?? other?.name ?? `all ${service.origins.length}`, other === origin]), (index) =>
      change({ service: service.name, origin: origins[index]?.name })),
    select('Sample type', service.types.map((other) => [`${other.kind}: ${other.type} (${other.unit})`, other === type]), (index) =>
      change({ service: service.name, kind: service.types[index].kind, type: service.types[index].type, zoom: null })),
    bars && h('div.ranges',
      choices('Windows', RANGES.map(([text, range]) => [text, { range }, params.range === range])),
      h('button', { 'aria-pressed': Boolean(params.base), onclick: () => change(comparison) }, 'Compare')));
}

function timelines({ service, bars, omitted, picked, basePicked, type, top }, params) {
  const strip = (name, parameter, chosen, selection) => h('div.strip', { key: name },
    h('div.total', h('span.muted', name), selection && [
      h('strong', quantity(selection.total, selection.unit), selection.unit === 'count' && h('small', ` ${selection.type}`)),
      h('span', selection.description),
      h('span.muted', period(selection.from, selection.to)),
    ]),
    timeline({
      name, bars, picked: chosen, unit: type.unit,
      pick: (range, replace) => change({ service: service.name, [parameter]: rangeText(range) }, { replace }),
    }));
  const notes = [omitted > 0 && `The strip has no bars for the oldest ${plural(omitted, 'window')}.`, ...top?.selection.notes ?? []];
  return [
    strip('Selection', 'range', picked, top?.selection),
    params.base && strip('Baseline', 'base', basePicked, top?.base),
    notes.filter(Boolean).map((note) => h('p.remark', icon('note'), h('span', prose(note)))),
  ];
}

function graph({ graph: tree, top }, params) {
  if (!tree.root) return empty('These windows hold nothing but zeros', h('p', 'The service did none of this in that time. Pick other windows or another sample type.'));
  const zoom = tree.frames.find(({ id }) => id === params.zoom) ?? tree.root;
  const matches = matcher(params.search);
  const share = (value) => [h('strong', percent(value, tree.root.value)), ` of the total, ${quantity(value, tree.unit)}`];
  flame.show(tree, zoom, params.search);
  return h('section.card.graph',
    h('div.toolbar',
      searchBox('Search functions', 'search', params),
      h('span.matched', { role: 'status' }, matches && [tree.isWhole ? 'Matched: ' : 'Matched: at least ', share(matchedValue(tree.root, matches))]),
      zoom.parent && h('span.zoomed', 'Zoomed to ', share(zoom.value)),
      zoom.parent && h('button', { onclick: () => change({ zoom: null }) }, 'Zoom out')),
    top.base && h('p.legend',
      h('span.swatch.grew-3', '▲ grew'), h('span.swatch.shrank-3', '▼ shrank'),
      `In all: ${difference(tree.root.value - tree.root.base, tree.unit)}. Widths are the selection’s, so what vanished is only in the table.`),
    slot(flame.element));
}

function takeAway({ query, top }) {
  const { base_from, base_to, ...selection } = query;
  const url = (params) => shellWord(readable(absolute('api/v1/profiles/pprof', params)));
  const base = top.base ? `-diff_base ${url({ ...selection, from: base_from, to: base_to })} ` : '';
  return [
    heading('Export',
      'Download ', h('a', { href: absolute('api/v1/profiles/pprof', selection), download: 'profile.pb.gz' }, 'pprof'),
      ' or ', h('a', { href: absolute('api/v1/profiles/flamegraph', { ...query, standalone: true }), download: 'flamegraph.svg' }, 'SVG'),
      ', or open these windows in Go’s viewer', top.base && top.base_scale !== 1 ? ', which does not scale the baseline.' : '.'),
    command(`go tool pprof -sample_index=${shellWord(top.selection.type)} ${base}${url(selection)}`),
  ];
}

/** Colons and slashes need no escape in a query, and a person reads this one. */
const readable = (url) => url.replace(/\?.*/, (query) => query.replaceAll('%3A', ':').replaceAll('%2F', '/'));
