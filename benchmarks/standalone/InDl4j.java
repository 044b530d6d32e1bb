// The nets as DL4J's examples write them: a MultiLayerNetwork, on batches that are cut beforehand.

import java.io.File;
import java.util.Map;
import org.deeplearning4j.nn.conf.NeuralNetConfiguration;
import org.deeplearning4j.nn.conf.inputs.InputType;
import org.deeplearning4j.nn.conf.layers.*;
import org.deeplearning4j.nn.multilayer.MultiLayerNetwork;
import org.nd4j.linalg.activations.Activation;
import org.nd4j.linalg.dataset.DataSet;
import org.nd4j.linalg.factory.Nd4j;
import org.nd4j.linalg.learning.config.Nesterovs;
import org.nd4j.linalg.util.FeatureUtil;

public class InDl4j {
    public static void main(String[] arguments) throws Exception {
        Trial trial = new Trial();
        boolean isLenet = arguments[0].equals("mnist-lenet");
        double rate = trial.job.at("/params/lr").asDouble(), decay = trial.job.at("/params/weight_decay").asDouble();
        var layers = new NeuralNetConfiguration.Builder().updater(new Nesterovs(rate, 0.9)).l2(decay).l2Bias(decay)
                .activation(Activation.IDENTITY).list();
        for (int filters : isLenet ? new int[] {20, 50} : new int[0]) {
            layers.layer(new ConvolutionLayer.Builder(5, 5).nOut(filters).build());
            layers.layer(new SubsamplingLayer.Builder(PoolingType.MAX).kernelSize(2, 2).stride(2, 2).build());
        }
        layers.layer(new DenseLayer.Builder().nOut(isLenet ? 500 : 1000).activation(Activation.RELU).build());
        layers.layer(new OutputLayer.Builder().nOut(10).activation(Activation.SOFTMAX).build());
        layers.setInputType(isLenet ? InputType.convolutionalFlat(28, 28, 1) : InputType.feedForward(784));
        var net = new MultiLayerNetwork(layers.build());
        net.init();
        OneDnn.use(net.getLayers());
        var images = Nd4j.createFromNpyFile(new File(trial.job.at("/inputs/x_train").asText())).reshape(-1, 784);
        var labels = Nd4j.createFromNpyFile(new File(trial.job.at("/inputs/y_train").asText())).toIntVector();
        DataSet[] batches = new DataSet[labels.length / 100];
        for (int n = 0; n < batches.length; n++) {
            int[] rows = java.util.stream.IntStream.range(100 * n, 100 * n + 100).toArray();
            var hot = FeatureUtil.toOutcomeMatrix(java.util.Arrays.copyOfRange(labels, 100 * n, 100 * n + 100), 10);
            batches[n] = new DataSet(Nd4j.pullRows(images, 1, rows, 'c'), hot);
        }
        trial.begin(Map::of, null);
        for (long step = 1; ; step++) {
            net.fit(batches[(int) (step % batches.length)]);
            if (step % 10 == 0) {
                trial.stepDone();
            }
        }
    }
}
