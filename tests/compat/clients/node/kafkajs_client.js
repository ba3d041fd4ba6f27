// KafkaJS, behind the command line that drivers.py describes.
const fs = require("node:fs");
const { CompressionTypes, Kafka, Partitioners, logLevel } = require("kafkajs");

const CODECS = { none: CompressionTypes.None, gzip: CompressionTypes.GZIP };
const [command, address, topic, ...rest] = process.argv.slice(2);
// Its log would go to standard output, among the records.
const kafka = new Kafka({ brokers: [address], logLevel: logLevel.NOTHING });

async function produce(codecs) {
  const lines = fs.readFileSync(process.stdin.fd, "utf8").trim().split("\n");
  const producer = kafka.producer({ createPartitioner: Partitioners.DefaultPartitioner });
  await producer.connect();
  for (const codec of codecs) {
    const messages = lines.map((line) => {
      const [key, value] = line.split(" ");
      return { key, value, headers: { codec } };
    });
    await producer.send({ topic, compression: CODECS[codec], messages });
  }
  await producer.disconnect();
}

async function consume(groupId, count) {
  const consumer = kafka.consumer({ groupId });
  await consumer.connect();
  await consumer.subscribe({ topic, fromBeginning: true });
  await new Promise((resolve, reject) => {
    consumer.on(consumer.events.CRASH, ({ payload }) => payload.restart || reject(payload.error));
    consumer.run({
      eachMessage: async ({ message: { key, value, headers } }) => {
        console.log(`${key} ${value} ${Object.entries(headers)[0].join("=")}`);
        if (--count === 0) resolve();
      },
    });
  });
  await consumer.disconnect(); // it finishes the batch, and commits
}

if (command === "consume") consume(rest[0], Number(rest[1]));
else produce(rest);
