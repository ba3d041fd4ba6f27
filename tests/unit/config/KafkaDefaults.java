import org.apache.kafka.common.config.ConfigDef;
import org.apache.kafka.server.config.AbstractKafkaConfig;

/** Prints NAME=DEFAULT for each setting of Kafka's broker that has a default. */
public class KafkaDefaults {
    public static void main(String[] ignored) {
        for (var key : AbstractKafkaConfig.CONFIG_DEF.configKeys().values()) {
            if (key.hasDefault() && key.defaultValue != null) {
                System.out.println(key.name + "=" + ConfigDef.convertToString(key.defaultValue, key.type));
            }
        }
    }
}
