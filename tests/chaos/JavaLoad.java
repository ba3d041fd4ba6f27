import java.time.Duration;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.KafkaException;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** The twin of producer.py after the argument "java", and of consumer.py after "consume". */
public class JavaLoad {
    static volatile boolean stopping;

    public static void main(String[] arguments) throws InterruptedException {
        var main = Thread.currentThread();
        Runtime.getRuntime().addShutdownHook(new Thread(() -> {
            stopping = true;
            try {
                main.join(60_000);
            } catch (InterruptedException interrupted) {
                Thread.currentThread().interrupt();
            }
        }));
        if (arguments[0].equals("consume")) {
            consume(arguments[1], arguments[2], arguments[3]);
        } else {
            produce(arguments[0], arguments[1], arguments[2], Integer.parseInt(arguments[3]));
        }
    }

    static void produce(String name, String servers, String topic, int partitions)
            throws InterruptedException {
        Map<String, Object> settings = Map.of("bootstrap.servers", servers);
        var text = new StringSerializer();
        int count = 0;
        try (var producer = new KafkaProducer<>(settings, text, text)) {
            while (!stopping) {
                int number = count++;
                var record = new ProducerRecord<String, String>(
                    topic, number % partitions, null, name + " " + number);
                producer.send(record, (written, error) -> System.out.println(error == null
                    ? "acked " + number + " " + written.offset()
                    : "failed " + number + " " + error));
                Thread.sleep(5);
            }
        }
        System.out.println("sent " + count);
    }

    static void consume(String servers, String topic, String protocol) {
        Map<String, Object> settings = Map.of(
            "bootstrap.servers", servers,
            "group.id", topic,
            "group.protocol", protocol,
            "auto.offset.reset", "earliest",
            "enable.auto.commit", false);
        var text = new StringDeserializer();
        try (var consumer = new KafkaConsumer<>(settings, text, text)) {
            consumer.subscribe(List.of(topic));
            while (!stopping) {
                try {
                    var records = consumer.poll(Duration.ofMillis(200));
                    for (var record : records) {
                        System.out.println(
                            "read " + record.partition() + " " + record.offset() + " " + record.value());
                    }
                    if (!records.isEmpty()) {
                        consumer.commitSync();
                    }
                } catch (KafkaException error) {
                    System.out.println("failed " + error);
                }
            }
        }
    }
}
