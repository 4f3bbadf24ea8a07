// The scrape targets, searched and paged by the server, and their sources.

import { ApiError, get, post } from './api.js';
import { h } from './dom.js';
import { ago, bytes, capitalised, count, plural, seconds, shellWord, span } from './format.js';
import { change, currentRoute, link, linkWith } from './route.js';
import { PAGE_SIZE, badge, choices, command, empty, heading, offsetOf, pager, prose, quote, searchBox, table } from './widgets.js';

// The row shows the service and the address anyway.
const IMPLIED_LABELS = ['service.name', 'service.instance.id'];
const SHAPES = { down: 'bad', degraded: 'warn', paused: 'paused', pending: 'waiting', up: 'ok', skipped: 'off' };

/** The last pause or resume: `{id, isPending, error}`. */
let action = {};

export default {
  name: 'targets',
  title: 'Targets',

  load(params) {
    const state = Object.hasOwn(SHAPES, params.state) ? params.state : undefined;
    return get('targets', { q: params.q, state, offset: offsetOf(params), limit: PAGE_SIZE });
  },

  render(page, params, status, refresh) {
    if (!status.targets.total) {
      return [
        empty('There are no targets', h('p', prose('Targets are what the receiver `pprof` scrapes. List them in its `targets`, or let its `discovery` find them.'))),
        sources(status.discovery),
      ];
    }
    const filter = (text, state, number) => [[text, h('span.count', count(number))], { state, offset: null }, params.state === state];
    const states = Object.keys(SHAPES).filter((state) => page.counts[state] || state === params.state);
    const columns = ['State', 'Target', 'Last scrape', h('th.number', 'Duration'), h('th.number', 'Size'), h('th', h('span.unseen', 'Actions'))];
    return [
      h('div.toolbar',
        searchBox('Search addresses, labels and errors', 'q', params),
        choices('State', [filter('All', undefined, page.counts.total), ...states.map((state) => filter(capitalised(state), state, page.counts[state]))])),
      page.targets.length
        ? h('section.card', table('targets stacks', columns, page.targets.map((target) => row(target, Date.parse(page.now), refresh))), pager(page))
        : empty('No target matches', h('p', h('a', { href: link('targets') }, 'Show all targets'))),
      sources(status.discovery),
    ];
  },
};

function row(target, now, refresh) {
  const { id, state, service, origin, last_scrape: scrape } = target;
  const labels = Object.entries(target.labels).filter(([name]) => !IMPLIED_LABELS.includes(name)).map(([name, value]) => `${name}=${value}`);
  return h('tr', { key: `${target.receiver} ${id ?? target.address}` },
    h('td.state', badge(SHAPES[state], capitalised(state))),
    h('td.wide',
      h('div.names', service && h('strong', service), h('code', target.address),
        labels.map((label) => h('a.tag', { href: linkWith({ q: label, offset: null }) }, label)),
        target.skipped && h('span.muted', `from ${target.source}, `, prose(target.skipped.explanation))),
      quote(scrape?.error),
      action.id === id && action.error && h('p.loss', { role: 'alert' }, action.error),
      target.paused_until && [
        h('p', `Scraping resumes by itself in ${span(Date.parse(target.paused_until) - now)}.`, ' No kind is scraped until then, and what is allocated or waited for meanwhile is not sent.',
          target.cpu_url && ' Its CPU profiler is free for you:'),
        target.cpu_url && command(recordCommand(target.cpu_url)),
      ]),
    h('td.when', { title: target.kinds.join(', ') }, scrape && ago(scrape.at, now)),
    h('td.number', scrape && seconds(scrape.duration_seconds)),
    h('td.number', scrape && bytes(scrape.bytes)),
    h('td.actions', id !== null && [
      origin && h('a', { href: link('profiles', { service, origin }) }, 'Profiles'),
      pauseButton(target, refresh),
    ]));
}

export function recordCommand(url) {
  const timed = (url) => shellWord(`${url}${url.includes('?') ? '&' : '?'}seconds=30`);
  const [, socket, path] = /^unix:\/\/(.*?):(\/.*)$/s.exec(url) ?? [];
  if (socket) {
    return `curl --unix-socket ${shellWord(socket)} -o cpu.pb.gz ${timed(`http://localhost${path}`)} && go tool pprof cpu.pb.gz`;
  }
  return `go tool pprof ${timed(url)}`;
}

function pauseButton({ id, address, paused_until }, refresh) {
  const verb = paused_until ? 'resume' : 'pause';
  const onclick = async () => {
    if (action.isPending) return;
    action = { id, isPending: true };
    refresh();
    try {
      await post(`targets/${verb}`, { id });
      action = {};
      // The row moves, perhaps to another page, so the view follows it.
      if (verb === 'pause') location.assign(link('targets', { state: 'paused' }));
      else if (currentRoute().params.state === 'paused') change({ state: null });
    } catch (error) {
      action = { id, error: `Could not ${verb} it: ${error.message}` };
      if (!(error instanceof ApiError)) throw error;
    }
    refresh();
  };
  return h('button', { onclick, 'aria-label': `${capitalised(verb)} ${address}`, 'aria-disabled': action.id === id && Boolean(action.isPending) }, capitalised(verb));
}

function sources(list) {
  return list.length > 0 && [
    heading('Sources of targets'),
    h('section.card.sources', table('discovery stacks', ['State', 'Source', 'Receiver', h('th.number', 'Found')], list.map((source) =>
      h('tr',
        h('td.state', source.ok ? badge('ok', 'Read') : badge('bad', 'Failing')),
        h('td.wide', h('div.names', h('strong', source.source), h('code', source.name)), quote(source.error)),
        h('td', h('code', source.receiver)),
        h('td.number', plural(source.targets, 'target')))))),
  ];
}
