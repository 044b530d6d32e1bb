// Trains a declared net in Deeplearning4j, on several devices through ParallelWrapper.

import java.io.File;
import java.io.IOException;
import java.util.Arrays;
import java.util.Iterator;
import java.util.Map;
import java.util.concurrent.locks.LockSupport;
import java.util.stream.IntStream;
import org.deeplearning4j.datasets.iterator.ExistingDataSetIterator;
import org.deeplearning4j.nn.graph.ComputationGraph;
import org.deeplearning4j.optimize.api.BaseTrainingListener;
import org.deeplearning4j.parallelism.ParallelWrapper;
import org.nd4j.linalg.api.buffer.DataType;
import org.nd4j.linalg.api.ndarray.INDArray;
import org.nd4j.linalg.dataset.DataSet;
import org.nd4j.linalg.factory.Nd4j;
import org.nd4j.linalg.learning.config.Adam;
import org.nd4j.linalg.learning.config.Nesterovs;
import org.nd4j.shade.jackson.databind.JsonNode;

public class Nets {
    final Trial trial = new Trial();
    final JsonNode spec = trial.job.get("spec");
    final int devices = spec.get("devices").asInt(), batchSize = spec.get("batch_size").asInt();
    final boolean usesOneDnn =
            trial.job.at("/options/onednn").asBoolean() && trial.job.get("device").asText().equals("cpu");
    final double[] rates = loaded(trial.job.get("checking").asBoolean() ? "check_rates" : "rates").data().asDouble();
    final DeclaredNet net = new DeclaredNet(trial.job, rates[0]);
    final INDArray inputs = rows("x_train"), targets = spec.get("reconstructs").asBoolean() ? inputs : rows("y_train");
    final float[] labels = net.classifies ? targets.data().asFloat() : null;
    final int[] order = loaded("order").data().asInt();
    // Each device's batch is written over, so that the garbage collector need not free native memory.
    final INDArray[] xs = buffers(inputs.size(1)), ys = buffers(net.outputs);

    Nets() throws IOException {}

    public static void main(String[] arguments) throws IOException {
        new Nets().train();
    }

    void train() {
        boolean onGpu = Nd4j.getBackend().getClass().getName().toLowerCase().contains("cublas");
        if (onGpu && Nd4j.getAffinityManager().getNumberOfDevices() < devices) {
            throw new IllegalStateException("DL4J finds fewer GPUs than the " + devices + " that are asked for");
        }
        trial.describe(Map.of("device", onGpu ? "cuda" : "cpu", "flush_denormals", false, "onednn", usesOneDnn));
        equip(net.graph);
        long steps = trial.steps();
        if (devices == 1) {
            trial.begin(net::weights, this::predict);
            for (long step = 0; step < steps; step++) {
                tune(step);
                net.graph.fit(batch(step, 0));
                trial.stepDone();
            }
        } else {
            trainInParallel(steps);
        }
        trial.finish();
    }

    // Averaging weights and momentum after every step gives the update of one device on the whole batch.
    void trainInParallel(long steps) {
        // Not a stream, which would look ahead and write over a batch that is still in use.
        var shards = new Iterator<DataSet>() {
            long given = 0;

            public boolean hasNext() {
                return given / devices < steps;
            }

            public DataSet next() {
                return batch(given / devices, (int) (given++ % devices));
            }
        };
        var settings = new ParallelWrapper.Builder<>(net.graph).workers(devices).prefetchBuffer(0);
        ParallelWrapper wrapper = settings.averagingFrequency(1).averageUpdaters(true).build();
        wrapper.setListeners(new BaseTrainingListener() {});
        boolean[] begun = {false};
        // The wrapper asks this before each step, which is the only place where all workers rest.
        wrapper.setModelParamsSupplier(() -> {
            if (begun[0]) {
                trial.stepDone();
            } else {
                awaitReplicas(wrapper);
                trial.begin(net::weights, this::predict);
            }
            begun[0] = true;
            return null;
        });
        wrapper.fit(new ExistingDataSetIterator(shards));
        trial.stepDone();
    }

    // Left alone, the first worker trains while the others still copy its weights. Listeners are added last.
    void awaitReplicas(ParallelWrapper wrapper) {
        for (var worker : Arrays.copyOfRange(wrapper.getZoo(), 1, devices)) {
            while (worker.getModel() == net.graph || ((ComputationGraph) worker.getModel()).getListeners().isEmpty()) {
                LockSupport.parkNanos(10_000_000);
            }
            equip((ComputationGraph) worker.getModel());
        }
    }

    void equip(ComputationGraph graph) {
        if (usesOneDnn) {
            OneDnn.use(graph.getLayers());
        }
    }

    DataSet batch(long step, int device) {
        int samples = (int) inputs.size(0), perEpoch = samples / batchSize, share = batchSize / devices;
        long epoch = step / perEpoch % (order.length / samples);
        int first = (int) (epoch * samples + step % perEpoch * batchSize) + device * share;
        int[] chosen = Arrays.copyOfRange(order, first, first + share);
        INDArray x = Nd4j.pullRows(inputs, xs[device], 1, chosen), y = ys[device];
        if (net.classifies) {
            float[] hot = new float[(int) y.length()];
            IntStream.range(0, share).forEach(row -> hot[row * (int) net.outputs + (int) labels[chosen[row]]] = 1);
            y.data().setData(hot);
        } else {
            y = targets == inputs ? x : Nd4j.pullRows(targets, y, 1, chosen);
        }
        return new DataSet(net.asInput(x), y);
    }

    // DL4J keeps the rate inside its momentum, and adds Adam's epsilon before it corrects the second moment.
    void tune(long step) {
        int at = (int) Math.min(step, rates.length - 1);
        for (var block : net.graph.getUpdater().getUpdaterBlocks()) {
            var config = block.getGradientUpdater().getConfig();
            if (step > 0 && step == at && rates[at] != rates[at - 1] && config.hasLearningRate()) {
                config.setLrAndSchedule(rates[at], null);
                if (config instanceof Nesterovs) {
                    block.getUpdaterView().muli(rates[at] / rates[at - 1]);
                }
            }
            if (config instanceof Adam adam) {
                adam.setEpsilon(spec.get("epsilon").asDouble() * Math.sqrt(1 - Math.pow(adam.getBeta2(), step + 1)));
            }
        }
    }

    INDArray predict() {
        INDArray test = rows("x_test");
        int count = (int) test.size(0);
        var parts = IntStream.iterate(0, first -> first < count, first -> first + batchSize).mapToObj(first -> {
            int[] chosen = IntStream.range(first, Math.min(count, first + batchSize)).toArray();
            try (INDArray x = Nd4j.pullRows(test, 1, chosen, 'c')) {
                return net.graph.outputSingle(net.asInput(x));
            }
        });
        try (test) {
            return Nd4j.concat(0, parts.toArray(INDArray[]::new));
        }
    }

    INDArray loaded(String name) {
        return Nd4j.createFromNpyFile(new File(trial.job.at("/inputs/" + name).asText()));
    }

    INDArray rows(String name) {
        INDArray array = loaded(name).castTo(DataType.FLOAT);
        return array.reshape('c', array.size(0), array.length() / array.size(0));
    }

    INDArray[] buffers(long width) {
        var each = IntStream.range(0, devices)
                .mapToObj(device -> Nd4j.create(DataType.FLOAT, batchSize / devices, width));
        return each.toArray(INDArray[]::new);
    }
}
