// The frames of one episode, fetched a run of steps at a time and kept as JPEGs.

import { explain, pictures } from "./api.js";
import { Recent } from "./dom.js";

export const RUN = 12;
const PLAYING_HEIGHT = 270;
const recent = new Recent(6);

export class Footage {
  /** `cameras` has a [name, lag] for each picture: step t shows that camera's frame t + lag. */
  static of(episode, cameras) {
    const key = JSON.stringify([episode.number, cameras]);
    return recent.obtain(key, () => new Footage(episode, cameras));
  }

  constructor(episode, cameras) {
    Object.assign(this, { episode, cameras });
    /** By step, the pictures of all cameras: small ones to play, and sharp ones to stop on. */
    this.small = new Recent(2400);
    this.sharp = new Recent(60);
    this.underWay = new Set();
  }

  at(step) {
    return this.cameras.length ? (this.sharp.get(step) ?? this.small.get(step)) : [];
  }

  /** Tell whether the run that starts here still has to be asked for. */
  lacks(start, stride) {
    const whole = this.small.has(start) && this.small.has(start + (RUN - 1) * stride);
    return this.cameras.length > 0 && !whole && !this.underWay.has(`${start}/${stride}`);
  }

  async fetchRun(start, stride, signal) {
    const key = `${start}/${stride}`;
    this.underWay.add(key);
    const query = { start, stride, count: RUN, height: PLAYING_HEIGHT };
    await this.fetchInto(this.small, query, signal).finally(() => this.underWay.delete(key));
  }

  async fetchSharp(step) {
    if (this.cameras.length && !this.sharp.has(step)) await this.fetchInto(this.sharp, { start: step });
  }

  async fetchInto(cache, query, signal) {
    const [{ start, stride = 1 }, width] = [query, this.cameras.length];
    const path = `episodes/${this.episode.number}/frames`;
    try {
      const found = await pictures(path, { ...query, cameras: JSON.stringify(this.cameras) }, signal);
      for (let at = 0; at * width < found.length; at++) {
        cache.set(start + at * stride, found.slice(at * width, (at + 1) * width));
      }
      this.problem = "";
    } catch (error) {
      if (!signal?.aborted) this.problem = explain(error);
    }
  }
}
