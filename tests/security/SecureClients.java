import java.io.FileInputStream;
import java.io.FileReader;
import java.nio.charset.StandardCharsets;
import java.security.cert.CertificateFactory;
import java.security.cert.X509Certificate;
import java.time.Duration;
import java.util.HexFormat;
import java.util.List;
import java.util.Properties;
import java.util.concurrent.ExecutionException;
import org.apache.kafka.clients.consumer.ConsumerRecords;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** Prints a line for each file: a certificate's name, or the outcome of a round trip. */
public class SecureClients {
    public static void main(String[] paths) throws Exception {
        for (String path : paths) {
            System.out.println("result " + (path.endsWith(".pem") ? name(path) : roundTrip(path)));
        }
    }

    static String name(String path) throws Exception {
        var factory = CertificateFactory.getInstance("X.509");
        var certificate = (X509Certificate) factory.generateCertificate(new FileInputStream(path));
        String name = certificate.getSubjectX500Principal().getName();
        return HexFormat.of().formatHex(name.getBytes(StandardCharsets.UTF_8));
    }

    static String roundTrip(String path) throws Exception {
        Properties settings = new Properties();
        settings.load(new FileReader(path, StandardCharsets.UTF_8));
        String topic = (String) settings.remove("topic");
        try (var producer = new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer())) {
            producer.send(new ProducerRecord<>(topic, "hello")).get();
        } catch (ExecutionException error) {
            return error.getCause().getClass().getSimpleName();
        }
        settings.put("group.id", topic);
        settings.put("auto.offset.reset", "earliest");
        try (var consumer = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer())) {
            consumer.subscribe(List.of(topic));
            ConsumerRecords<String, String> records = consumer.poll(Duration.ofSeconds(60));
            return records.iterator().next().value();
        }
    }
}
