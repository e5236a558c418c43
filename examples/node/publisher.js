// Publishes through Ackwell's script, for delays, ids and partitions. Copy it into your app.

import { randomUUID } from "node:crypto";

const WAIT_MS = 2000;

export class Publisher {
  #redis;
  #replicas;

  /**
   * @param {import("ioredis").Redis} redis
   * @param {string} script What `ackwell script` prints.
   * @param {number} replicas How many replicas each publish waits for.
   */
  constructor(redis, script, replicas = 0) {
    redis.defineCommand("ackwellPublish", { lua: script, numberOfKeys: 1 });
    this.#redis = /** @type {typeof redis & Scripted} */ (redis);
    this.#replicas = replicas;
  }

  /**
   * @param {string} stream
   * @param {string} type
   * @param {"json" | "msgpack"} encoding
   * @param {string | Uint8Array} payload
   * @param {Record<string, string | number>} options
   * @returns {Promise<boolean>} False if a message of this type and id was already published.
   */
  async publish(stream, type, encoding, payload, options = {}) {
    // With an id, a call that ioredis sends again is stored once.
    const args = [type, encoding, Buffer.from(payload), ...Object.entries({ id: randomUUID(), ...options }).flat()];
    let [status, value] = await this.#call(stream, args);
    if (status === "partition") [status] = await this.#call(value, args);
    return status === "stored";
  }

  /** @param {string} key @param {Argument[]} args */
  async #call(key, args) {
    // WAIT covers only the writes of its own connection, so it is pipelined after the script.
    const [reply, replicaCount] = await Promise.all([
      this.#redis.ackwellPublish(key, ...args),
      this.#replicas && this.#redis.wait(this.#replicas, WAIT_MS),
    ]);
    if (replicaCount < this.#replicas) throw new Error("Unconfirmed: publish it again with the same id.");
    return reply;
  }
}

/** @typedef {string | number | Buffer} Argument */
/** @typedef {{ ackwellPublish(key: string, ...args: Argument[]): Promise<[string, string]> }} Scripted */
