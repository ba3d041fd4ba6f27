import java.time.Duration;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.AcknowledgeType;
import org.apache.kafka.clients.consumer.KafkaShareConsumer;
import org.apache.kafka.common.serialization.StringDeserializer;

/** ADDRESS TOPIC GROUP COUNT: takes so many deliveries, as test_share_consumers.py describes. */
public class ShareClient {
    public static void main(String[] arguments) {
        Map<String, Object> settings = Map.of(
                "bootstrap.servers", arguments[0],
                "group.id", arguments[2],
                "share.acknowledgement.mode", "explicit");
        var text = new StringDeserializer();
        try (var consumer = new KafkaShareConsumer<>(settings, text, text)) {
            consumer.subscribe(List.of(arguments[1]));
            boolean hasRenewed = false;
            for (int left = Integer.parseInt(arguments[3]); left > 0; ) {
                for (var record : consumer.poll(Duration.ofMillis(200))) {
                    if (!hasRenewed) { // the next poll returns it again
                        consumer.acknowledge(record, AcknowledgeType.RENEW);
                        hasRenewed = true;
                        continue;
                    }
                    System.out.println(record.value() + " " + record.deliveryCount().orElseThrow());
                    consumer.acknowledge(record, AcknowledgeType.valueOf(record.key()));
                    left--;
                }
                consumer.commitSync().values().forEach(result -> result.ifPresent(error -> {
                    throw error;
                }));
            }
        }
    }
}
