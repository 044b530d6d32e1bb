// A declared net as a DL4J graph, and its tensors in the harness's names and layouts.

import java.io.IOException;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import org.deeplearning4j.nn.conf.ConvolutionMode;
import org.deeplearning4j.nn.conf.NeuralNetConfiguration;
import org.deeplearning4j.nn.conf.graph.ElementWiseVertex;
import org.deeplearning4j.nn.conf.graph.PreprocessorVertex;
import org.deeplearning4j.nn.conf.layers.*;
import org.deeplearning4j.nn.conf.layers.recurrent.LastTimeStep;
import org.deeplearning4j.nn.graph.ComputationGraph;
import org.deeplearning4j.nn.weights.WeightInit;
import org.nd4j.linalg.activations.Activation;
import org.nd4j.linalg.api.ndarray.INDArray;
import org.nd4j.linalg.indexing.NDArrayIndex;
import org.nd4j.linalg.learning.config.Adam;
import org.nd4j.linalg.learning.config.IUpdater;
import org.nd4j.linalg.learning.config.Nesterovs;
import org.nd4j.linalg.learning.config.Sgd;
import org.nd4j.linalg.learning.regularization.L2Regularization;
import org.nd4j.linalg.learning.regularization.Regularization;
import org.nd4j.linalg.learning.regularization.WeightDecay;
import org.nd4j.linalg.lossfunctions.LossFunctions.LossFunction;
import org.nd4j.shade.jackson.databind.JsonNode;

class DeclaredNet {
    static final Map<String, String> NAMES = Map.of("weight", "W", "bias", "b", "recurrent", "RW");
    static final Map<String, String> NORM_NAMES =
            Map.of("weight", "gamma", "bias", "beta", "running_mean", "mean", "running_var", "var");
    // DL4J's gates are candidate, forget, output, input.
    static final int[] GATES = {3, 1, 0, 2}, GATES_BACK = {2, 1, 3, 0};

    final ComputationGraph graph;
    final boolean classifies;
    final long outputs;
    private final JsonNode spec;
    // The shape in which a sample is fed. A first layer that only reshapes is done by that.
    private long[] fed;

    DeclaredNet(JsonNode job, double rate) throws IOException {
        spec = job.get("spec");
        classifies = spec.get("loss").asText().equals("cross_entropy");
        var settings = new NeuralNetConfiguration.Builder().seed(job.get("seed").asLong()).updater(updater(rate));
        settings.activation(Activation.IDENTITY).weightInit(WeightInit.ZERO);
        var builder = settings.graphBuilder();
        JsonNode first = spec.at("/layers/0"), last = first;
        boolean startsReshaped = first.get("kind").asText().matches("flatten|reshape");
        fed = sizes(first.get(startsReshaped ? "output_shape" : "input_shape"));
        builder.addInputs(startsReshaped ? first.get("name").asText() : "input");
        Map<String, Layer> added = new LinkedHashMap<>();
        Map<String, String> fusedInto = new LinkedHashMap<>();
        for (JsonNode layer : spec.get("layers")) {
            String name = layer.get("name").asText(), kind = layer.get("kind").asText();
            String[] inputs = Trial.JSON.treeToValue(layer.get("inputs"), String[].class);
            boolean isOnlyReader = readers(inputs[0]) == 1;
            Layer before = added.get(inputs[0]);
            Arrays.setAll(inputs, index -> fusedInto.getOrDefault(inputs[index], inputs[index]));
            if (kind.matches("relu|tanh|sigmoid") && isOnlyReader && before instanceof DenseLayer dense) {
                // As DL4J's users write it. A layer of its own would copy the values.
                dense.setActivationFn(Activation.fromString(kind).getActivationFunction());
                fusedInto.put(name, inputs[0]);
            } else if (kind.equals("add")) {
                builder.addVertex(name, new ElementWiseVertex(ElementWiseVertex.Op.Add), inputs);
            } else if (!kind.matches("flatten|reshape")) {
                added.put(name, decayed(built(layer, job.get("checking").asBoolean())));
                builder.addLayer(name, added.get(name), inputs);
            } else if (layer != first) {
                Reshape reshape = new Reshape();
                reshape.from = sizes(layer.get("input_shape"));
                reshape.to = sizes(layer.get("output_shape"));
                builder.addVertex(name, new PreprocessorVertex(reshape), inputs);
            }
            last = layer;
        }
        outputs = last.at("/output_shape/0").asLong();
        var loss = new LossLayer.Builder(classifies ? LossFunction.MCXENT : LossFunction.MSE);
        loss.activation(classifies ? Activation.SOFTMAX : Activation.IDENTITY);
        String scores = last.get("name").asText();
        builder.addLayer("loss", loss.build(), fusedInto.getOrDefault(scores, scores)).setOutputs("loss");
        graph = new ComputationGraph(builder.validateOutputLayerConfig(false).build());
        graph.init();
        load(Tensors.read(Path.of(job.get("start").asText())));
    }

    // Takes one row for each sample.
    INDArray asInput(INDArray rows) {
        return Reshape.channelsFirst(rows.reshape('c', Reshape.batched(rows.size(0), fed)));
    }

    Map<String, INDArray> weights() {
        Map<String, INDArray> shown = views();
        shown.replaceAll((name, view) -> name.startsWith("lstm") ? withGates(view, GATES) : view);
        return shown;
    }

    private long readers(String name) {
        long count = 0;
        for (JsonNode inputs : spec.get("layers").findValues("inputs")) {
            for (JsonNode input : inputs) {
                count += input.asText().equals(name) ? 1 : 0;
            }
        }
        return count;
    }

    private void load(Map<String, INDArray> initial) {
        views().forEach((name, view) ->
                view.assign(name.startsWith("lstm") ? withGates(initial.get(name), GATES_BACK) : initial.get(name)));
    }

    private Map<String, INDArray> views() {
        Map<String, INDArray> views = new LinkedHashMap<>();
        for (JsonNode layer : spec.get("layers")) {
            String name = layer.get("name").asText();
            var names = name.startsWith("batchnorm") ? NORM_NAMES : NAMES;
            for (JsonNode part : layer.get("tensors")) {
                INDArray own = graph.getLayer(name).getParam(names.get(part.asText()));
                boolean isVector = names == NORM_NAMES || part.asText().equals("bias");
                own = isVector ? own.reshape(own.length()) : own.rank() == 4 ? own.permute(2, 3, 1, 0) : own;
                views.put(name + "." + part.asText(), own);
            }
        }
        return views;
    }

    private static INDArray withGates(INDArray tensor, int[] order) {
        INDArray rows = tensor.dup('c').reshape(-1, tensor.size(-1)), moved = rows.ulike();
        long size = rows.size(1) / 4;
        for (int gate = 0; gate < 4; gate++) {
            var taken = NDArrayIndex.interval(order[gate] * size, (order[gate] + 1) * size);
            moved.get(NDArrayIndex.all(), NDArrayIndex.interval(gate * size, (gate + 1) * size))
                    .assign(rows.get(NDArrayIndex.all(), taken));
        }
        return moved.reshape(tensor.shape());
    }

    // Layer by layer, since DL4J applies a whole net's decoupled decay twice.
    private Layer decayed(Layer layer) {
        double decay = spec.get("weight_decay").asDouble();
        Layer inner = layer instanceof LastTimeStep wrapper ? wrapper.getUnderlying() : layer;
        if (decay > 0 && inner instanceof BaseLayer trained) {
            boolean isDecoupled = spec.get("optimizer").asText().equals("adamw");
            Regularization kind = isDecoupled ? new WeightDecay(decay, true) : new L2Regularization(decay);
            trained.setRegularization(new ArrayList<>(List.of(kind)));
            trained.setRegularizationBias(new ArrayList<>(List.of(kind)));
        }
        return layer;
    }

    private IUpdater updater(double rate) {
        double momentum = spec.get("momentum").asDouble();
        if (spec.get("optimizer").asText().equals("sgd")) {
            return momentum > 0 ? new Nesterovs(rate, momentum) : new Sgd(rate);
        }
        return new Adam(rate, momentum, spec.get("beta2").asDouble(), spec.get("epsilon").asDouble());
    }

    private static Layer built(JsonNode layer, boolean checking) throws IOException {
        long[] shape = sizes(layer.get("input_shape"));
        int in = (int) shape[shape.length - 1], size = layer.get("size").asInt();
        int kernel = layer.get("kernel").asInt(), stride = layer.get("stride").asInt();
        boolean bias = layer.get("bias").asBoolean(), isSame = layer.get("is_same").asBoolean();
        var mode = isSame ? ConvolutionMode.Same : ConvolutionMode.Truncate;
        int padding = isSame ? 0 : layer.at("/padding/0/0").asInt();
        double dropped = checking ? 0 : layer.get("rate").asDouble();
        String kind = layer.get("kind").asText();
        return switch (kind) {
            case "dense" -> new DenseLayer.Builder().nIn(in).nOut(size).hasBias(bias).build();
            case "conv" -> new ConvolutionLayer.Builder(kernel, kernel).stride(stride, stride).padding(padding, padding)
                    .convolutionMode(mode).nIn(in).nOut(size).hasBias(bias).build();
            case "maxpool", "avgpool" -> new SubsamplingLayer.Builder()
                    .poolingType(kind.equals("maxpool") ? PoolingType.MAX : PoolingType.AVG)
                    .kernelSize(kernel, kernel).stride(stride, stride).convolutionMode(mode)
                    .avgPoolIncludePadInDivisor(false).build();
            case "batchnorm" -> new BatchNormalization.Builder().eps(1e-5).decay(0.9).useLogStd(false)
                    .nIn(in).nOut(in).build();
            case "lrn" -> new LocalResponseNormalization.Builder().n(size).k(layer.get("k").asDouble())
                    .alpha(layer.get("alpha").asDouble() / size).beta(layer.get("beta").asDouble()).build();
            case "dropout" -> dropped > 0 ? new DropoutLayer.Builder(1 - dropped).build()
                    : new ActivationLayer(Activation.IDENTITY);
            case "embedding" -> new EmbeddingSequenceLayer.Builder().nIn(layer.get("vocabulary").asInt()).nOut(size)
                    .inputLength(in).hasBias(false).build();
            case "lstm" -> {
                Layer lstm = new LSTM.Builder().nIn(in).nOut(size).activation(Activation.TANH).build();
                yield layer.get("output_shape").size() > 1 ? lstm : new LastTimeStep(lstm);
            }
            default -> new ActivationLayer(Activation.fromString(kind));
        };
    }

    private static long[] sizes(JsonNode shape) throws IOException {
        return Trial.JSON.treeToValue(shape, long[].class);
    }
}
