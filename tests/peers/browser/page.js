// Uses the status page as a person would. tests/e2e/inside/browser.rs starts profpipe, and describes the scene.

import assert from 'node:assert/strict';
import { readFileSync, renameSync, writeFileSync } from 'node:fs';
import { createServer, request } from 'node:http';
import { join } from 'node:path';

import { eventually, launch, open, shows } from './browser.js';

const scene = JSON.parse(process.argv[2]);
const { markup } = scene;
const browser = await launch(scene.installation);
const { page, faults } = await open(browser, scene.admin);

const $ = (selector, text) => page.locator(selector, text && { hasText: text });
const button = (name, within = page) => within.getByRole('button', { name });
const visit = (view) => $('nav a', view).click();
const choose = (field, label) => $('.field', field).locator('select').selectOption({ label });
const api = async (path) => (await fetch(`${scene.admin}api/v1/${path}`)).json();
const widthOf = async (locator) => (await locator.boundingBox()).width / (await $('.frames').boundingBox()).width;
const hasWidth = (locator, share) => eventually(async () => assert.ok(Math.abs((await widthOf(locator)) - share) < 0.005));
const nextReading = () => page.waitForResponse(/api\/v1\/status/);

const steps = {
  async 'a newcomer sees that all is well, and a flame graph'() {
    await shows($('h1'), 'All is well');
    await shows($('.heading', 'Recent profiles'), 'demo, cpu:');
    await shows($('.pipeline'), 'pprof', 'dedup', 'delta', 'debug');
    await $('.preview .frame').first().click();
    await shows($('nav [aria-current]'), 'Flame graphs');
    const policy = (await fetch(scene.admin)).headers.get('content-security-policy');
    assert.match(policy, /default-src 'none'; script-src 'self';/);
    assert.doesNotMatch(policy, /unsafe/);
  },

  async 'allocations are a sum, and the live heap is a snapshot'() {
    await choose('Service', 'go-service');
    await choose('Sample type', 'heap: alloc_objects (count)');
    await shows($('.total'), 'alloc_objects', 'the sum of');
    await shows($('.functions tr', /^main\.allocate\d/), '14,000');
    await choose('Sample type', 'heap: inuse_space (bytes)');
    await shows($('.total'), /\d (B|KiB|MiB) .*latest/);
  },

  async 'a dead target and a refusing backend are explained'() {
    renameSync(join(scene.home, 'more.json'), join(scene.home, 'extra.yaml'));
    await visit('Overview');
    await shows($('.findings li', '1 of 3 targets is down'), `gone at ${scene.dead}`, /refused/i);
    await shows($('.findings li', 'pyroscope cannot deliver'), 'in its queue', 'No request has succeeded yet', '401', '<img src=x');
    await shows($('.node', 'pprof/fleet'), /\d+ refused: connect/);
    await $('.node', 'pyroscope').click();
    await shows($('.details'), 'of 1,000 requests', 'misconfigured', '<img src=x');
    await $('.findings li', 'is down').getByRole('link').click();
    await shows($('.targets tbody'), /^\s*Down gone /, scene.dead, /refused/i);
    assert.equal(await $('.targets tbody tr').count(), 1);
  },

  async 'ten thousand targets are paged and searched'() {
    await $('.choices a', 'Skipped').click();
    await shows($('.pager'), '1 to 50 of 10,000');
    await shows($('.targets tbody tr').first(), 'relabel_configs');
    await button('Next').click();
    await shows($('.pager'), '51 to 100 of 10,000');
    assert.equal(await $('.targets tbody tr').count(), 50);
    await page.keyboard.press('/');
    await page.keyboard.type('127.0.0.2:9876');
    await eventually(async () => assert.equal(await $('.targets tbody tr').count(), 1));
    await shows($('.targets tbody'), '127.0.0.2:9876');
  },

  async 'a target is paused and resumed'() {
    const state = async () => (await api(`targets?q=${scene.live}`)).targets[0].state;
    await visit('Targets');
    const row = $('.targets tr', scene.live);
    await shows(row, 'Up', `team=${markup}`);
    await button('Pause', row).click();
    await shows(row, 'Paused', 'resumes by itself in 10 min', 'meanwhile is not sent');
    assert.equal(await state(), 'paused');
    await button('Copy', row).click();
    const command = `go tool pprof 'http://${scene.live}/debug/pprof/profile?seconds=30'`;
    await eventually(async () => assert.equal(await page.evaluate(() => navigator.clipboard.readText()), command));

    // The command is selected and its button has the focus. New readings must leave both.
    await nextReading();
    await nextReading();
    assert.deepEqual(await page.evaluate(() => [String(getSelection()), document.activeElement.textContent]), [command, 'Copy']);
    await button('Resume', row).click();
    await shows(row, /^\s*Up /);
    assert.equal(await state(), 'up');
  },

  async 'the command for a socket has its own path'() {
    const command = await page.evaluate(async () => (await import('./assets/targets.js')).recordCommand('unix:///run/a.sock:/own/cpu'));
    assert.match(command, /^curl --unix-socket \/run\/a\.sock -o cpu\.pb\.gz 'http:\/\/localhost\/own\/cpu\?seconds=30'/);
  },

  async 'the profiles of a target are found under another service name'() {
    const link = await $('.targets tr', scene.live).getByRole('link', { name: 'Profiles' }).getAttribute('href');
    assert.match(link, /service=live/);
    await page.goto(scene.admin + link.replace('service=live', 'service=before-renaming'));
    await shows($('.field', 'Service').locator('option:checked'), 'live');
    await shows($('.total'), 'the sum of');
  },

  async 'five minutes take the windows that have no bar'() {
    await choose('Service', 'many');
    await $('.choices a', '5 min').click();
    await page.waitForURL(/range=300/);
    await shows($('.picker'), 'Selection 21 s the sum of 2100 windows', 'no bars for the oldest 100 windows');
    await eventually(async () => assert.match(await $('.command code').innerText(), /from=/));
    await shows($('.total'), 'Selection 21 s');
  },

  async 'the process behind a local target is listed'() {
    await visit('Processes');
    await shows($('.processes tr', `PID ${process.ppid}`), 'Running', 'No JIT file');
  },

  async 'a flame graph is zoomed and searched'() {
    await visit('Flame graphs');
    await choose('Service', `shop ${markup}`);
    await shows($('.total'), 'Selection 10 s the sum of 2 windows');
    await hasWidth($('.frame', 'shop.serve'), 0.7);
    await hasWidth($('.frame', markup), 0.3);
    await shows($('.functions tr', markup), `${markup} 3 s 30.0% 3 s 30.0%`);
    await shows($('.functions tr', 'shop.parse'), '7 s 70.0% 7 s 70.0%');

    await page.getByRole('searchbox').fill('PARSE');
    await shows($('.matched'), 'Matched: 70.0% of the total, 7 s');
    assert.equal(await $('.frame.match').count(), 2);
    await $('.frame', 'shop.serve').click();
    await hasWidth($('.frame', 'shop.parse').last(), 4 / 7);
    assert.equal(await $('.frame', markup).count(), 0);

    await page.reload();
    await shows($('.graph .toolbar'), 'Matched: 70.0%', 'Zoomed to 70.0%');
    for (const key of ['ArrowDown', 'ArrowDown', 'Enter']) await $('.frames').press(key);
    await shows($('.graph'), 'Zoomed to 40.0%', 'shop.parse total 4 s (40.0%) self 4 s (40.0%)');
    await page.keyboard.press('Escape');
    await hasWidth($('.frame', markup), 0.3);
    await page.getByRole('searchbox').fill('');
  },

  async 'two windows are compared'() {
    await $('.bar').first().click();
    await shows($('.total'), 'Selection 4 s');
    await page.keyboard.press('ArrowRight');
    await shows($('.total'), 'Selection 6 s');
    const [, url] = /'(.*)'/.exec(await $('.command code').innerText());
    assert.equal((await api(url.replace(/.*\/pprof\?/, 'profiles/top?'))).selection.total, 6e9);
    assert.equal((await fetch(url)).status, 200);

    await button('Compare').click();
    await shows($('.total'), 'Selection 6 s', 'Baseline 4 s');
    await shows($('.legend'), 'In all: +2 s');
    await shows($('.frames'), '▲ shop.serve', `▼ ${markup}`);
    await shows($('.functions tbody tr').first(), 'shop.parse 5 s +3 s 5 s +3 s');
    await shows($('.functions tr', markup), '1 s −1 s');
  },

  async 'the latest bar has every origin, and every piece'() {
    const totals = await page.evaluate(async () => {
      const { lastWhole, toBars } = await import('./assets/timeline.js');
      const state = (origin, second, total) => {
        const time = new Date(second * 1000).toISOString();
        return { origin, from: time, to: time, total };
      };
      const windows = [state('a', 0, 1), state('b', 5, 2), state('b', 5, 4), state('a', 10, 8), state('b', 15, 16)];
      return [4, 5].map((count) => lastWhole(toBars({ windows: windows.slice(0, count), selection: { aggregation: 'latest' } })).total);
    });
    assert.deepEqual(totals, [7, 24]);
  },

  async 'a rejected reload is explained'() {
    const file = join(scene.home, 'pipeline.yaml');
    writeFileSync(file, readFileSync(file, 'utf8').replace('interval:', 'intervall:'));
    await visit('Overview');
    await shows($('.findings li', 'rejected'), 'The last good one goes on running', /pipeline\.yaml:\d+/, 'intervall');
    await $('.findings li', 'rejected').getByRole('link').click();
    await shows($('.reloads'), /Rejected .*intervall.* Applied .*Add exporter pyroscope.* Started/);
    await shows($('.yaml'), 'bearer_token:', 'interval:');
    assert.ok(!(await page.content()).includes(scene.secret));
  },

  async 'nothing overflows a narrow window, and no text became markup'() {
    await page.setViewportSize({ width: 380, height: 800 });
    const shop = new URLSearchParams({ service: `shop ${markup}`, range: 'latest', base: 'before' });
    const views = {
      '?pipeline=profiles/fleet&exporter=pyroscope': '.details',
      targets: '.targets',
      processes: '.processes',
      [`profiles?${shop}`]: '.legend',
      configuration: '.yaml',
    };
    for (const [view, lastPart] of Object.entries(views)) {
      await page.goto(`${scene.admin}#/${view}`);
      await $(lastPart).waitFor();
      const outside = await page.evaluate(() => {
        const { clientWidth, scrollWidth } = document.documentElement;
        const parts = [...document.querySelectorAll('body *:not(.yaml *, .frame *)')];
        const wide = parts.filter((part) => part.getBoundingClientRect().right > clientWidth).map((part) => part.outerHTML.slice(0, 80));
        return scrollWidth > clientWidth ? ['the page', ...wide] : wide;
      });
      assert.deepEqual(outside, [], view);
      assert.equal(await $('main img').count(), 0, view);
    }
  },

  async 'the page works behind a path prefix'() {
    const proxy = createServer(({ url, method, headers }, reply) => {
      const forward = (answer) => answer.pipe(reply.writeHead(answer.statusCode, answer.headers));
      request(scene.admin + url.replace('/tools/profpipe/', ''), { method, headers }, forward).on('error', () => reply.destroy()).end();
    });
    await new Promise((listening) => proxy.listen(0, '127.0.0.1', listening).unref());
    const base = `http://127.0.0.1:${proxy.address().port}/tools/profpipe/`;
    const behind = await open(browser, base);
    await behind.page.locator('.preview .frame').first().click();
    await shows(behind.page.locator('.command'), `${base}api/v1/profiles/pprof?`);
    assert.deepEqual(behind.faults, []);
    await behind.page.close();
  },

  async 'a hidden tab asks for nothing'() {
    const setHidden = (value) => page.evaluate((value) => {
      Object.defineProperty(document, 'hidden', { value, configurable: true });
      document.dispatchEvent(new Event('visibilitychange'));
    }, value);
    await page.clock.install();
    await page.reload();
    await $('.yaml').waitFor();
    await setHidden(true);
    await page.evaluate(() => {
      const { fetch } = window;
      window.readings = 0;
      window.fetch = (url, options) => ((window.readings += url.endsWith('/status')), fetch(url, options));
    });
    await page.clock.runFor(10_000);
    assert.equal(await page.evaluate(() => window.readings), 0);
    await setHidden(false);
    await page.waitForFunction(() => window.readings > 0);
  },

  async 'the page says when profpipe is gone'() {
    process.kill(scene.pid, 'SIGKILL');
    await shows($('#alert'), 'profpipe is unreachable', 'This is how things stood at');
    await shows($('.yaml'), 'receivers:');
    // Chromium itself reports each failed request.
    faults.splice(0, Infinity, ...faults.filter((fault) => !fault.includes('net::ERR_')));
  },
};

try {
  for (const [name, step] of Object.entries(steps)) {
    console.log(`${process.uptime().toFixed(1)} s: ${name}`);
    await step();
    assert.deepEqual(faults, []);
  }
} catch (error) {
  console.error(faults, await $('body').innerText());
  throw error;
} finally {
  await browser.close();
}
