// The trial protocol for Java: the job, facts and figures, and the legs of a training loop.

import java.io.BufferedReader;
import java.io.File;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.UncheckedIOException;
import java.net.UnixDomainSocketAddress;
import java.nio.channels.Channels;
import java.nio.channels.SocketChannel;
import java.nio.charset.StandardCharsets;
import java.nio.file.Path;
import java.util.HashMap;
import java.util.Map;
import java.util.function.Supplier;
import org.nd4j.linalg.api.ndarray.INDArray;
import org.nd4j.linalg.factory.Nd4j;
import org.nd4j.shade.jackson.databind.JsonNode;
import org.nd4j.shade.jackson.databind.ObjectMapper;

class Trial {
    static final ObjectMapper JSON = new ObjectMapper();

    final JsonNode job;
    private final SocketChannel socket;
    private final BufferedReader requests;
    private Supplier<Map<String, INDArray>> weights;
    private Supplier<INDArray> predict;
    private long step, timedFrom, timedUntil, clockStarted;

    Trial() throws IOException {
        // When one of its threads dies, the others wait for it forever.
        Thread.setDefaultUncaughtExceptionHandler((thread, error) -> {
            error.printStackTrace();
            System.err.println("Error: " + error);
            Runtime.getRuntime().halt(1);
        });
        job = JSON.readTree(new File(System.getenv("EVENBENCH_JOB")));
        socket = SocketChannel.open(UnixDomainSocketAddress.of(job.get("socket").asText()));
        requests = new BufferedReader(new InputStreamReader(Channels.newInputStream(socket), StandardCharsets.UTF_8));
    }

    static String version() {
        String jar = Nd4j.class.getProtectionDomain().getCodeSource().getLocation().getPath();
        return jar.replaceAll(".*nd4j-api-|\\.jar$", "");
    }

    // A timing trial goes on until the harness ends it.
    long steps() {
        return job.get("kind").asText().equals("timing") ? Long.MAX_VALUE / 1024 : job.at("/spec/steps").asLong();
    }

    void describe(Map<String, ?> facts) {
        send("describe", Map.of("facts", facts));
    }

    void report(Map<String, Double> figures) {
        send("report", Map.of("figures", figures));
    }

    void begin(Supplier<Map<String, INDArray>> weights, Supplier<INDArray> predict) {
        this.weights = weights;
        this.predict = predict;
        describe(Map.of("frameworks", Map.of("dl4j", version())));
        long pid = ProcessHandle.current().pid();
        send("begin", Map.of("pid", pid, "weights", true, "sync", true, "predict", predict != null));
        obey();
    }

    void stepDone() {
        step++;
        if (step == timedUntil) {
            endLeg("pause");
        } else if (step == timedFrom) {
            clockStarted = clock();
        }
    }

    // It exits, since worker threads would keep the process alive.
    void finish() {
        endLeg("end");
        System.exit(0);
    }

    private static long clock() {
        Nd4j.getExecutioner().commit();
        return System.nanoTime();
    }

    private void endLeg(String event) {
        long timed = Math.max(0, step - timedFrom);
        send(event, Map.of("step", step, "steps", timed, "seconds", timed > 0 ? (clock() - clockStarted) / 1e9 : 0));
        obey();
    }

    private void obey() {
        JsonNode request;
        while (!(request = receive()).get("do").asText().equals("run")) {
            try {
                send("done", answer(request));
            } catch (IOException | RuntimeException error) {
                error.printStackTrace();
                send("done", Map.of("error", error.toString()));
            }
        }
        timedFrom = step + request.path("skip").asLong();
        timedUntil = timedFrom + request.path("steps").asLong();
        clockStarted = clock();
    }

    private Map<String, ?> answer(JsonNode request) throws IOException {
        Path path = Path.of(request.path("path").asText());
        switch (request.get("do").asText()) {
            case "weights" -> Tensors.write(path, weights.get());
            case "predict" -> Tensors.write(path, Map.of("predictions", predict.get()));
            case "inspect" -> {
                var broken = weights.get().entrySet().stream()
                        .filter(one -> !Double.isFinite(one.getValue().sumNumber().doubleValue()));
                return Map.of("not_finite", broken.map(Map.Entry::getKey).limit(5).toList());
            }
            default -> {}
        }
        return Map.of();
    }

    private JsonNode receive() {
        try {
            String line = requests.readLine();
            if (line == null) {
                Runtime.getRuntime().halt(1); // The harness is gone.
            }
            return JSON.readTree(line);
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }

    private void send(String event, Map<String, ?> fields) {
        Map<String, Object> message = new HashMap<>(fields);
        message.putAll(Map.of("v", 1, "event", event));
        try {
            String line = JSON.writeValueAsString(message) + "\n";
            Channels.newOutputStream(socket).write(line.getBytes(StandardCharsets.UTF_8));
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }
}
