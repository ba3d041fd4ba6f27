import java.util.ArrayList;
import java.util.List;
import kafka.server.KafkaConfig;
import kafka.server.KafkaRaftServer;
import kafka.tools.StorageTool;
import org.apache.kafka.common.utils.Time;
import org.apache.kafka.common.utils.Utils;

/** Formats and runs a node for each properties file. One JVM loads and compiles Kafka only once. */
public class KafkaNodes {
    public static void main(String[] files) throws Exception {
        List<KafkaRaftServer> nodes = new ArrayList<>();
        for (String file : files) {
            String[] format = {"format", "--cluster-id=dGhyZWUtbm9kZXMtMWp2bQ", "--config", file};
            StorageTool.execute(format, System.out);
            nodes.add(new KafkaRaftServer(KafkaConfig.fromProps(Utils.loadProps(file), false), Time.SYSTEM));
        }
        for (KafkaRaftServer node : nodes) {
            new Thread(node::startup).start();
        }
        nodes.get(0).awaitShutdown();
    }
}
