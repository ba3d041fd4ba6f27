import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.ByteBuffer;
import java.util.HexFormat;
import org.apache.kafka.common.protocol.ByteBufferAccessor;
import org.apache.kafka.common.protocol.Message;
import org.apache.kafka.common.protocol.MessageUtil;

/**
 * For each line "schema version hex", prints two words: those bytes as Kafka reads and writes them
 * again, and the bytes of Kafka's default message.
 */
public class Transcode {
    private static final String[] PATTERNS = {
        "org.apache.kafka.common.message.%sData",
        "org.apache.kafka.common.message.%s",
        "org.apache.kafka.coordinator.group.generated.%s",
        "org.apache.kafka.coordinator.transaction.generated.%s",
    };

    public static void main(String[] arguments) throws Exception {
        BufferedReader input = new BufferedReader(new InputStreamReader(System.in));
        for (String line; (line = input.readLine()) != null; ) {
            String[] words = line.split(" ", -1);
            short version = Short.parseShort(words[1]);
            ByteBuffer bytes = ByteBuffer.wrap(HexFormat.of().parseHex(words[2]));
            Message message = create(words[0]);
            try {
                message.read(new ByteBufferAccessor(bytes), version);
                System.out.println(hex(message, version) + " " + hex(create(words[0]), version));
            } catch (RuntimeException error) {
                System.out.println("refused " + error);
            }
        }
    }

    private static Message create(String schema) throws Exception {
        for (String pattern : PATTERNS) {
            try {
                return (Message) Class.forName(pattern.formatted(schema)).getConstructor().newInstance();
            } catch (ClassNotFoundException error) {
                // It is in another package.
            }
        }
        throw new ClassNotFoundException(schema);
    }

    private static String hex(Message message, short version) {
        ByteBuffer buffer = MessageUtil.toByteBufferAccessor(message, version).buffer();
        return HexFormat.of().formatHex(MessageUtil.byteBufferToArray(buffer));
    }
}
