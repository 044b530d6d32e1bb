// Trains a net by DL4J's parameter averaging on Spark, one round of averaging for each step.

import java.io.File;
import java.io.FileOutputStream;
import java.io.IOException;
import java.net.URI;
import java.nio.file.Files;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.jar.JarEntry;
import java.util.jar.JarOutputStream;
import java.util.stream.LongStream;
import org.apache.spark.SparkConf;
import org.apache.spark.api.java.JavaSparkContext;
import org.apache.spark.storage.StorageLevel;
import org.deeplearning4j.spark.api.RDDTrainingApproach;
import org.deeplearning4j.spark.api.Repartition;
import org.deeplearning4j.spark.api.RepartitionStrategy;
import org.deeplearning4j.spark.api.stats.SparkTrainingStats;
import org.deeplearning4j.spark.impl.graph.SparkComputationGraph;
import org.deeplearning4j.spark.impl.paramavg.ParameterAveragingTrainingMaster;
import org.nd4j.shade.jackson.databind.JsonNode;

public class OnSpark {
    // Unless told, DL4J asks a public time server for the clock of its statistics.
    static final String CLOCK = "org.deeplearning4j.spark.time.TimeSource";
    static final String OWN_CLOCK = "org.deeplearning4j.spark.time.SystemClockTimeSource";
    static final String SPARKS_OWN = "org.apache.(spark|hadoop)|org.scala|org.rocksdb|io.netty";
    static final int EXECUTORS_WAIT_S = 120;

    public static void main(String[] arguments) throws Exception {
        System.setProperty(CLOCK, OWN_CLOCK);
        Trial trial = new Trial();
        JsonNode params = trial.job.get("params"), spec = trial.job.get("spec");
        int workers = params.get("workers").asInt(), size = params.get("minibatch").asInt();
        int perRound = workers * params.get("averaging_frequency").asInt();
        JavaSparkContext spark = start(trial, workers);
        DeclaredNet net = new DeclaredNet(trial.job, params.get("lr").asDouble());
        String dealing = trial.job.get("checking").asBoolean() ? "never" : params.get("repartition").asText();
        var master = new ParameterAveragingTrainingMaster.Builder(workers, size)
                .batchSizePerWorker(size)
                .averagingFrequency(perRound / workers)
                .saveUpdater(true)
                .rddTrainingApproach(RDDTrainingApproach.Direct)
                .storageLevel(StorageLevel.MEMORY_ONLY())
                .repartionData(dealing.equals("never") ? Repartition.Never : Repartition.Always)
                .repartitionStrategy(
                        dealing.equals("balanced") ? RepartitionStrategy.Balanced : RepartitionStrategy.SparkDefault)
                .build();
        var distributed = new SparkComputationGraph(spark, net.graph, master);
        long[] shape = Trial.JSON.treeToValue(spec.get("input_shape"), long[].class);
        var minibatches = new Minibatches(size, shape, (int) net.outputs, workers);

        Map<String, Double> means = new HashMap<>();
        trial.begin(net::weights, null);
        for (long round = 0; round < trial.steps(); round++) {
            long began = System.nanoTime(), first = round % spec.get("stored_rounds").asLong() * perRound;
            var paths = LongStream.range(first, first + perRound)
                    .mapToObj(number -> "%s/%08d".formatted(trial.job.at("/inputs/minibatches").asText(), number));
            var data = minibatches.load(spark, params.get("loading").asText(), paths.toList());
            double preparing = (System.nanoTime() - began) / 1e9;
            master.setCollectTrainingStats(false); // Or they would pile up.
            master.setCollectTrainingStats(true);
            distributed.fit(data);
            spark.getPersistentRDDs().values().forEach(kept -> kept.unpersist(false));
            if (round >= trial.steps() / 2) { // By then the executors are warm.
                var parts = parts(master.getTrainingStats(), workers, preparing, (System.nanoTime() - began) / 1e9);
                parts.forEach((name, seconds) -> means.merge(name, seconds / ((trial.steps() + 1) / 2), Double::sum));
            }
            trial.stepDone();
        }
        trial.report(means);
        trial.finish();
    }

    // The workers' times count by their mean. What is left is aggregation, with Spark's scheduling and shuffles.
    static Map<String, Double> parts(SparkTrainingStats stats, int workers, double preparing, double whole) {
        double loading = preparing + seconds(stats, "ParameterAveragingMasterCountRddSizeTimesMs")
                + seconds(stats, "WorkerFlatMapDataSetGetTimesMs") / workers;
        double broadcast = seconds(stats, "ParameterAveragingMasterBroadcastCreateTimesMs")
                + seconds(stats, "WorkerFlatMapGetInitialModelTimeMs") / workers;
        double compute = seconds(stats, "ParameterAveragingWorkerFitTimesMs") / workers;
        double rest = whole - loading - broadcast - compute;
        return Map.of("loading_s", loading, "broadcast_s", broadcast, "compute_s", compute, "aggregation_s", rest);
    }

    static double seconds(SparkTrainingStats stats, String key) {
        return stats.getValue(key).stream().mapToLong(event -> event.getDurationMs()).sum() / 1e3;
    }

    static JavaSparkContext start(Trial trial, int workers) throws IOException, InterruptedException {
        JsonNode params = trial.job.get("params");
        String master = params.get("master").asText();
        boolean isLocal = master.startsWith("local");
        SparkConf conf = new SparkConf().setAppName("evenbench")
                .setMaster(master.equals("local") ? "local[" + workers + "]" : master)
                .set("spark.ui.enabled", "false")
                .set("spark.log.level", "WARN")
                .set("spark.local.dir", new File("").getAbsolutePath())
                .set("spark.driver.maxResultSize", "0")
                .set("spark.cores.max", "" + workers)
                .set("spark.executor.memory", (params.get("memory").asLong() >> 20) + "m")
                .set("spark.executor.defaultJavaOptions",
                        "-D" + CLOCK + "=" + OWN_CLOCK + " -Dorg.bytedeco.javacpp.maxphysicalbytes=0")
                .setExecutorEnv("OMP_NUM_THREADS", "1")
                .setExecutorEnv("OPENBLAS_NUM_THREADS", "1");
        if (isLocal || List.of("127.0.0.1", "localhost").contains(String.valueOf(URI.create(master).getHost()))) {
            conf.set("spark.driver.host", "127.0.0.1");
        }
        params.get("conf").fields().forEachRemaining(one -> conf.set(one.getKey(), one.getValue().asText()));
        JavaSparkContext spark = new JavaSparkContext(isLocal ? conf : conf.setJars(jars()));
        trial.describe(Map.of("device", "cpu", "master", spark.master()));
        if (!isLocal) {
            trial.describe(Map.of("helpers", spark.sc().applicationId()));
            awaitCores(spark, workers);
            var executors = Arrays.stream(spark.sc().statusTracker().getExecutorInfos());
            trial.describe(Map.of("helper_hosts", executors.map(executor -> executor.host()).toList()));
        }
        return spark;
    }

    static void awaitCores(JavaSparkContext spark, int workers) throws InterruptedException {
        for (int tenths = 0; ; tenths++) {
            if (spark.sc().isStopped()) {
                throw new IllegalStateException("no Spark master answers at " + spark.master() + ". Check `master`");
            }
            var profile = spark.sc().resourceProfileManager().defaultResourceProfile();
            if (spark.sc().maxNumConcurrentTasks(profile) >= workers) {
                return;
            }
            if (tenths > 10 * EXECUTORS_WAIT_S) {
                throw new IllegalStateException(spark.master() + " gave no " + workers + " cores. Ask for fewer");
            }
            Thread.sleep(100);
        }
    }

    // This adapter, and the jars that a Spark cluster lacks.
    static String[] jars() throws IOException {
        String[] path = System.getProperty("java.class.path").split(File.pathSeparator);
        File own = new File("adapter.jar");
        try (var jar = new JarOutputStream(new FileOutputStream(own))) {
            for (File compiled : new File(path[0]).listFiles((folder, name) -> name.endsWith(".class"))) {
                jar.putNextEntry(new JarEntry(compiled.getName()));
                Files.copy(compiled.toPath(), jar);
            }
        }
        List<String> jars = new ArrayList<>(List.of(own.toURI().toString()));
        for (String entry : path) {
            if (new File(entry).getName().matches("(?!" + SPARKS_OWN + ").*\\.jar")) {
                jars.add(new File(entry).toURI().toString());
            }
        }
        return jars.toArray(String[]::new);
    }
}
