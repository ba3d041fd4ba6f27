// KafkaJS and its registry client, behind the command line that test_schema_registry.py describes.
const fs = require("node:fs");
const { randomUUID } = require("node:crypto");
const { SchemaRegistry } = require("@kafkajs/confluent-schema-registry");
const { Kafka, Partitioners, logLevel } = require("kafkajs");

const [command, brokers, host, count, ...topics] = process.argv.slice(2);
const kafka = new Kafka({ brokers: brokers.split(","), logLevel: logLevel.NOTHING });
const registry = new SchemaRegistry({ host });

async function encode({ topic, type, schema, reference, value }) {
  const { name } = reference;
  const { version } = await registry.register({ type, schema: reference.schema }, { subject: name });
  const references = [{ name, subject: name, version }];
  const { id } = await registry.register({ type, schema, references }, { subject: `${topic}-value` });
  const framed = await registry.encode(id, value);
  if (type !== "PROTOBUF") return framed;
  // The library leaves out the message's index, which the other clients need with any registry.
  return Buffer.concat([framed.subarray(0, 5), Buffer.alloc(1), framed.subarray(5)]);
}

async function produce() {
  const producer = kafka.producer({ createPartitioner: Partitioners.DefaultPartitioner });
  await producer.connect();
  for (const job of JSON.parse(fs.readFileSync(process.stdin.fd, "utf8"))) {
    await producer.send({ topic: job.topic, messages: [{ value: await encode(job) }] });
  }
  await producer.disconnect();
}

async function consume(left) {
  const consumer = kafka.consumer({ groupId: randomUUID(), maxWaitTimeInMs: 100 });
  await consumer.connect();
  await consumer.subscribe({ topics, fromBeginning: true });
  await new Promise((resolve, reject) => {
    consumer.on(consumer.events.CRASH, ({ payload }) => payload.restart || reject(payload.error));
    consumer.run({
      eachMessage: async ({ topic, message }) => {
        console.log(JSON.stringify([topic, await registry.decode(message.value).catch(reject)]));
        if (--left === 0) resolve();
      },
    });
  });
  await consumer.disconnect();
}

if (command === "consume") consume(Number(count));
else produce();
