// Publishes to Rust handlers. Usage: node publish.js REDIS_URL SCRIPT_FILE [REPLICAS]

import { readFileSync } from "node:fs";
import { argv } from "node:process";
import { encode } from "@msgpack/msgpack";
import { Redis } from "ioredis";
import { Publisher } from "./publisher.js";

const order = (/** @type {number} */ id) => ({ id, customer: "zoë" });
const redis = new Redis(argv[2]);

// A type and a payload are all that a message needs. ioredis sends bytes only from a Buffer.
await redis.xadd("orders", "*", "type", "order.placed", "json", JSON.stringify(order(1)));
await redis.xadd("orders", "*", "type", "order.placed", "msgpack", Buffer.from(encode(order(2))));

// The script adds delays, ids and partitions.
const script = new TextDecoder().decode(readFileSync(argv[3]));
const publisher = new Publisher(redis, script, Number(argv[4] ?? 0));
await publisher.publish("orders", "order.placed", "json", JSON.stringify(order(3)), { delay_ms: 300 });
for (let attempt = 0; attempt < 2; attempt++) {
  const isNew = await publisher.publish("orders", "order.placed", "msgpack", encode(order(4)), { id: "order-4" });
  console.log(isNew ? "new" : "duplicate");
}
for (const customer of ["zoë", "ada", "kim", "omar"]) {
  const payment = JSON.stringify({ customer });
  await publisher.publish("payments", "payment.made", "json", payment, { key: customer, partitions: 5 });
}
await redis.quit();
