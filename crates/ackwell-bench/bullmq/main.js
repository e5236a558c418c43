// Runs one workload with BullMQ, and prints its duration in seconds.
// Usage: node main.js '{"work": "publish", "url": "redis://..", "messages": 1000, ...}'

import { once } from "node:events";
import { Queue, Worker } from "bullmq";
import { Redis } from "ioredis";

/**
 * @typedef {object} Task
 * @property {"publish" | "drain"} work
 * @property {string} url
 * @property {string} queue
 * @property {number} messages
 * @property {number} bytes Of each message, as JSON.
 * @property {number | null} tasks Publishers that each add one job at a time, if any.
 * @property {number} bulk
 * @property {number} bulksInFlight
 * @property {number} concurrency
 */

/** @typedef {{ id: number, note: string, cents: number }} Order */

/** From here on, ids have the same number of digits. */
const FIRST_ID = 10_000_000;

/** @type {Task} */
const task = JSON.parse(process.argv[2]);
const connection = new Redis(task.url, { maxRetriesPerRequest: null });

/** @param {number} index @returns {Order} */
function order(index) {
  const order = { id: FIRST_ID + index, note: "", cents: 4200 };
  order.note = "x".repeat(task.bytes - JSON.stringify(order).length);
  return order;
}

async function publish() {
  const queue = new Queue(task.queue, { connection, streams: { events: { maxLen: 0 } } });
  await queue.waitUntilReady();
  const jobs = Array.from({ length: task.messages }, (_, i) => ({ name: "order", data: order(i) }));
  let next = 0;
  const send = async () => {
    while (next < jobs.length) {
      if (task.tasks) await queue.add("order", jobs[next++].data);
      else await queue.addBulk(jobs.slice(next, (next += task.bulk)));
    }
  };
  const start = performance.now();
  await Promise.all(Array.from({ length: task.tasks ?? task.bulksInFlight }, send));
  const elapsed = performance.now() - start;
  await queue.close();
  return elapsed;
}

async function drain() {
  const runs = new Uint8Array(task.messages);
  const start = performance.now();
  /** @type {Worker<Order>} */
  const worker = new Worker(task.queue, async (job) => void runs[job.data.id - FIRST_ID]++, {
    connection,
    concurrency: task.concurrency,
    removeOnComplete: { count: 0 },
  });
  const finished = new AbortController();
  let completed = 0;
  // This event follows Redis's confirmation.
  worker.on("completed", () => ++completed === task.messages && finished.abort());
  await once(finished.signal, "abort");
  const elapsed = performance.now() - start;
  await worker.close();
  const wrong = runs.findIndex((count) => count !== 1);
  if (wrong >= 0) throw new Error(`message ${wrong} ran ${runs[wrong]} times, not 1`);
  return elapsed;
}

console.log((await { publish, drain }[task.work]()) / 1000);
await connection.quit();
