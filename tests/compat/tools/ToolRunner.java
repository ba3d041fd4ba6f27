import java.io.BufferedReader;
import java.io.ByteArrayInputStream;
import java.io.ByteArrayOutputStream;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.lang.reflect.InvocationTargetException;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Base64;
import org.apache.kafka.common.utils.internals.Exit;

/**
 * Runs the main methods of Kafka's tools one after another, since a JVM for each takes seconds.
 *
 * <p>A request is a line of base64 words: the class, its standard input, and its arguments. The
 * answer is a line with the exit status, and in base64 the output and the errors.
 */
public class ToolRunner {
    private static final class Exited extends Error {}

    private static Integer status;

    public static void main(String[] ignored) throws Exception {
        var requests = new BufferedReader(new InputStreamReader(System.in));
        var answers = System.out;
        Exit.setExitProcedure((code, message) -> {
            // A tool may catch the error below and exit again; a real exit would have been final.
            status = status == null ? code : status;
            throw new Exited();
        });
        for (String line; (line = requests.readLine()) != null; ) {
            var words = Arrays.stream(line.split(" ", -1)).map(ToolRunner::decode);
            answers.println(run(words.toArray(String[]::new)));
        }
        Runtime.getRuntime().halt(0);
    }

    private static String run(String[] words) throws ReflectiveOperationException {
        var output = new ByteArrayOutputStream();
        var errors = new ByteArrayOutputStream();
        System.setIn(new ByteArrayInputStream(words[1].getBytes(StandardCharsets.UTF_8)));
        System.setOut(new PrintStream(output, true, StandardCharsets.UTF_8));
        System.setErr(new PrintStream(errors, true, StandardCharsets.UTF_8));
        status = null;
        var hooks = new ArrayList<Runnable>(); // the console producer flushes in one
        Exit.setShutdownHookAdder((name, hook) -> hooks.add(hook));
        try {
            Object arguments = Arrays.copyOfRange(words, 2, words.length);
            Class.forName(words[0]).getMethod("main", String[].class).invoke(null, arguments);
        } catch (InvocationTargetException thrown) {
            if (status == null) {
                thrown.getCause().printStackTrace();
                status = 1;
            }
        }
        hooks.forEach(Runnable::run);
        return (status == null ? 0 : status) + " " + encode(output) + " " + encode(errors);
    }

    private static String decode(String word) {
        return new String(Base64.getDecoder().decode(word), StandardCharsets.UTF_8);
    }

    private static String encode(ByteArrayOutputStream bytes) {
        return Base64.getEncoder().encodeToString(bytes.toByteArray());
    }
}
