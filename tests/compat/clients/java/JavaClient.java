import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Future;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** The Java client, behind the command line that drivers.py describes. */
public class JavaClient {
    public static void main(String[] args) throws Exception {
        String address = args[1];
        String topic = args[2];
        if (args[0].equals("consume")) {
            consume(address, topic, args[3], Integer.parseInt(args[4]));
            return;
        }
        var lines = new BufferedReader(new InputStreamReader(System.in, UTF_8)).lines().toList();
        for (String codec : List.of(args).subList(3, args.length)) {
            produce(address, topic, codec, lines);
        }
    }

    static void produce(String address, String topic, String codec, List<String> lines)
            throws Exception {
        Map<String, Object> config =
                Map.of("bootstrap.servers", address, "compression.type", codec);
        var text = new StringSerializer();
        try (var producer = new KafkaProducer<>(config, text, text)) {
            var acknowledgements = new ArrayList<Future<?>>();
            for (String line : lines) {
                String[] fields = line.split(" ");
                var record = new ProducerRecord<>(topic, fields[0], fields[1]);
                record.headers().add("codec", codec.getBytes(UTF_8));
                acknowledgements.add(producer.send(record));
            }
            for (var acknowledgement : acknowledgements) {
                acknowledgement.get();
            }
        }
    }

    static void consume(String address, String topic, String group, int count) {
        Map<String, Object> config = Map.of(
                "bootstrap.servers", address,
                "group.id", group,
                "group.protocol", System.getenv().getOrDefault("GROUP_PROTOCOL", "classic"),
                "auto.offset.reset", "earliest");
        var text = new StringDeserializer();
        try (var consumer = new KafkaConsumer<>(config, text, text)) {
            consumer.subscribe(List.of(topic));
            while (count > 0) {
                for (var record : consumer.poll(Duration.ofSeconds(1))) {
                    var header = record.headers().toArray()[0];
                    System.out.printf("%s %s %s=%s%n", record.key(), record.value(),
                            header.key(), new String(header.value(), UTF_8));
                    count--;
                }
            }
            consumer.commitSync();
        }
    }
}
