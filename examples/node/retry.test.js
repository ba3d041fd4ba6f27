// A test in Node that has a write refused, and then kills the leader. Run it in this directory with:
//
//   npm ci && tinybroker run --nodes 3 --topic orders:1 -- npm test
const assert = require("node:assert/strict");
const test = require("node:test");
const { Kafka, Partitioners, logLevel } = require("kafkajs");

/** Call a method of the cluster, and return its result. */
async function control(path, given = {}) {
  const url = process.env.TINYBROKER_CONTROL_URL + path;
  const response = await fetch(url, { method: "POST", body: JSON.stringify(given) });
  const answer = await response.json();
  if (!response.ok) throw new Error(`${path}: ${answer.message}`);
  return answer;
}

test("orders survive a refusal and the leader", async (t) => {
  const brokers = process.env.KAFKA_BOOTSTRAP_SERVERS.split(",");
  const kafka = new Kafka({ brokers, logLevel: logLevel.NOTHING });
  const producer = kafka.producer({ createPartitioner: Partitioners.DefaultPartitioner });
  await producer.connect();
  t.after(() => Promise.all([producer.disconnect(), control("/heal")]));
  const send = (value) => producer.send({ topic: "orders", messages: [{ value }] });

  const fault = await control("/fail", { api: "Produce", error: "NOT_ENOUGH_REPLICAS" });
  await send("before");
  assert.equal((await control(`/faults/${fault.id}`)).hits, 1);

  const leader = await control("/leader", { topic: "orders" });
  await control(`/nodes/${leader.id}/kill`);
  await send("after");

  const records = await control("/records", { topic: "orders" });
  assert.deepEqual(records.map((record) => record.value), ["before", "after"]);
});
