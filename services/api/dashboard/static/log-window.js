// A run of consecutive pages of a log, which can grow at either end and gives way at the other.

import { post } from "./api.js";

/**
 * As the api gives them.
 * @typedef {{log: string, allocation: string, slot: string, node: string?, gap: string, lines: string[],
 *   continues: boolean, unfinished: string, trouble: string}} Block
 * @typedef {{blocks: Block[], notice: string, cursor: string, more: boolean, end: string?}} Answer
 */

/**
 * The blocks that lie between two cursors. Each row is a line, or an `aside` of Trimtab's own.
 * @typedef {{key: number, text: string, aside: boolean, block?: Block}} Row
 * @typedef {{start: string, end: string, rows: Row[], size: number}} Page
 */

const PAGE_LINES = 2000;
const FIRST_LINES = 200;
const MOST_ROWS = 6000;
const MOST_CHARACTERS = 2_000_000;
// Quiet polls add to one page, so that an hour of them does not keep an hour's cursors.
const SMALL_PAGE = 200;
// One step asks for at most so many pages, so that the rest of the dashboard is not held up.
const MOST_REQUESTS = 30;
const STEP_MS = 1000;

export class LogWindow {
  /** @type {Page[]} */
  pages = [];
  /** Lines that have no newline yet, and logs that cannot be read now. @type {Map<string, Block>} */
  pending = new Map();
  /** What there is to say about the time before the first page. */
  notice = "";
  hasEarlier = true;
  /** More is ready than the pages hold. */
  behind = false;
  #name;
  #keys = 0;

  /** @param {string} name A workload's, or an allocation's id. */
  constructor(name) {
    this.#name = name;
  }

  get rows() {
    return this.pages.flatMap((page) => page.rows);
  }

  get isFull() {
    return this.#exceeds(0.8);
  }

  /** Starts afresh, at the end. */
  async open() {
    const answer = await this.#ask({ backward: true, limit: FIRST_LINES });
    this.pages = [this.#page(answer, answer.cursor, answer.end ?? "")];
    Object.assign(this, { pending: new Map(), notice: answer.notice, hasEarlier: answer.more, behind: false });
    if (this.rows.length < FIRST_LINES / 2) await this.earlier(FIRST_LINES / 2, FIRST_LINES);
  }

  /** Adds at least `wanted` rows at the top, if there are any. */
  async earlier(wanted = 1, limit = PAGE_LINES) {
    for (let asked = 0, added = 0; this.hasEarlier && added < wanted && asked < MOST_REQUESTS; asked++) {
      const { start } = this.pages[0];
      const answer = await this.#ask({ cursor: start, backward: true, limit });
      const page = this.#page(answer, answer.cursor, start);
      if (page.rows.length) this.pages.unshift(page);
      else this.pages[0].start = page.start;
      Object.assign(this, { notice: answer.notice, hasEarlier: answer.more });
      added += page.rows.length;
      const troubled = answer.blocks.filter((block) => block.trouble);
      for (const block of troubled) this.pending.set(block.log, block);
      if (troubled.length) break;
    }
    while (this.#exceeds(1) && this.pages.length > 2) {
      this.pages.pop();
      this.pending.clear();
      this.behind = true;
    }
  }

  /** Adds what follows at the bottom: one page, or with `all` whatever is ready. */
  async later(all = false) {
    const until = performance.now() + STEP_MS;
    for (let asked = 0, added = 0; asked < MOST_REQUESTS; asked++) {
      const last = this.pages[this.pages.length - 1];
      const answer = await this.#ask({ cursor: last.end, limit: PAGE_LINES });
      const page = this.#page(answer, last.end, answer.cursor);
      if (answer.notice) page.rows.unshift(this.#row(answer.notice, true));
      if (!page.rows.length || last.rows.length + page.rows.length <= SMALL_PAGE) {
        Object.assign(last, { end: page.end, rows: [...last.rows, ...page.rows], size: last.size + page.size });
      } else this.pages.push(page);
      this.#notePending(answer);
      this.behind = answer.more;
      added += page.rows.length;
      while (this.#exceeds(1) && this.pages.length > 2) {
        this.pages.shift();
        Object.assign(this, { hasEarlier: true, notice: "" });
      }
      if (!answer.more || (all ? performance.now() > until : added > 0)) return;
    }
  }

  /** @param {Answer} answer */
  #notePending({ blocks, more }) {
    for (const [log, block] of this.pending) {
      if (block.trouble && !more) this.pending.delete(log);
    }
    for (const block of blocks) {
      if (block.unfinished || block.trouble) this.pending.set(block.log, block);
      else this.pending.delete(block.log);
    }
  }

  /** @param {number} share */
  #exceeds(share) {
    const [rows, size] = this.pages.reduce(([rows, size], page) => [rows + page.rows.length, size + page.size], [0, 0]);
    return rows > share * MOST_ROWS || size > share * MOST_CHARACTERS;
  }

  /**
   * @param {object} query
   * @returns {Promise<Answer>}
   */
  #ask(query) {
    return post("logs", { name: this.#name, ...query });
  }

  /**
   * @param {Answer} answer
   * @param {string} start
   * @param {string} end
   * @returns {Page}
   */
  #page({ blocks }, start, end) {
    const rows = blocks.flatMap((block) => [
      ...(block.gap ? [this.#row(block.gap, true, block)] : []),
      ...block.lines.map((line) => this.#row(line, false, block)),
      ...(block.continues ? [this.#row("this line goes on below", true, block)] : []),
    ]);
    return { start, end, rows, size: rows.reduce((size, row) => size + row.text.length, 0) };
  }

  /**
   * @param {string} text
   * @param {boolean} aside
   * @param {Block} [block]
   * @returns {Row}
   */
  #row(text, aside, block) {
    return { key: this.#keys++, text, aside, block };
  }
}
