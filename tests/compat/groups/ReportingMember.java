import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.concurrent.atomic.AtomicBoolean;
import org.apache.kafka.clients.consumer.CommitFailedException;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.common.errors.RebalanceInProgressException;
import org.apache.kafka.common.errors.RetriableException;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;

/** The twin of reporting_member.py. */
public class ReportingMember {
    public static void main(String[] arguments) {
        var stopping = new AtomicBoolean();
        var main = Thread.currentThread();
        var stop = new Thread(() -> {
            stopping.set(true);
            try {
                main.join(30_000);
            } catch (InterruptedException interrupted) {
                Thread.currentThread().interrupt();
            }
        });
        Runtime.getRuntime().addShutdownHook(stop);
        Map<String, Object> settings = Map.of(
            "bootstrap.servers", arguments[0],
            "group.id", arguments[1],
            "group.protocol", arguments[3],
            "auto.offset.reset", "earliest",
            "enable.auto.commit", false);
        var bytes = new ByteArrayDeserializer();
        try (var consumer = new KafkaConsumer<>(settings, bytes, bytes)) {
            consumer.subscribe(List.of(arguments[2]));
            while (!stopping.get()) {
                var records = consumer.poll(Duration.ofMillis(200));
                for (var partition : records.partitions()) {
                    var batch = records.records(partition);
                    long end = batch.get(batch.size() - 1).offset() + 1;
                    var range = partition.partition() + " " + batch.get(0).offset() + " " + end;
                    System.out.println("read " + range);
                    try {
                        consumer.commitSync(Map.of(partition, new OffsetAndMetadata(end)));
                        System.out.println("committed " + range);
                    } catch (CommitFailedException | RebalanceInProgressException | RetriableException error) {
                        System.out.println("refused: " + error);
                    }
                }
            }
        }
    }
}
