// A check in Java that a lost response and a dead leader duplicate nothing. With the jars of
// kafka-clients in lib/, run it in this directory with:
//
//   tinybroker run --nodes 3 --topic orders:1 -- java -cp 'lib/*' LostResponse.java
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.util.List;
import java.util.Map;
import java.util.regex.Pattern;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringSerializer;

public class LostResponse {
    static final HttpClient HTTP = HttpClient.newHttpClient();

    /** Calls a method of the cluster, and returns its result as JSON. */
    static String control(String path, String arguments) throws Exception {
        var url = URI.create(System.getenv("TINYBROKER_CONTROL_URL") + path);
        var request = HttpRequest.newBuilder(url).POST(HttpRequest.BodyPublishers.ofString(arguments));
        var response = HTTP.send(request.build(), HttpResponse.BodyHandlers.ofString());
        if (response.statusCode() != 200) throw new IllegalStateException(path + ": " + response.body());
        return response.body();
    }

    /** The plain values of every field of that name. Your project's JSON library does this better. */
    static List<String> fields(String json, String name) {
        var pattern = Pattern.compile("\"" + name + "\":\\s*\"?(\\w+)");
        return pattern.matcher(json).results().map(match -> match.group(1)).toList();
    }

    static void expect(List<String> found, String... wanted) {
        if (!found.equals(List.of(wanted))) throw new AssertionError("found " + found);
    }

    public static void main(String[] args) throws Exception {
        var orders = "{\"topic\": \"orders\"}";
        Map<String, Object> config = Map.of("bootstrap.servers", System.getenv("KAFKA_BOOTSTRAP_SERVERS"));
        try (var producer = new KafkaProducer<>(config, new StringSerializer(), new StringSerializer())) {
            var fault = fields(control("/drop_response", "{\"api\": \"Produce\"}"), "id").get(0);
            producer.send(new ProducerRecord<>("orders", "before")).get();
            expect(fields(control("/faults/" + fault, ""), "hits"), "1");

            var leader = fields(control("/leader", orders), "id").get(0);
            control("/nodes/" + leader + "/kill", "");
            producer.send(new ProducerRecord<>("orders", "after")).get();
        }
        expect(fields(control("/records", orders), "value"), "before", "after");
        control("/heal", "");
        System.out.println("ok: each order is there once");
    }
}
