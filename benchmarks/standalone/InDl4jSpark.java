// Parameter averaging as DL4J's guide has it: one `fit` of a MultiLayerNetwork for many rounds, here ten.

import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import org.apache.spark.SparkConf;
import org.apache.spark.api.java.JavaSparkContext;
import org.deeplearning4j.nn.conf.NeuralNetConfiguration;
import org.deeplearning4j.nn.conf.layers.*;
import org.deeplearning4j.spark.api.RDDTrainingApproach;
import org.deeplearning4j.spark.api.Repartition;
import org.deeplearning4j.spark.impl.multilayer.SparkDl4jMultiLayer;
import org.deeplearning4j.spark.impl.paramavg.ParameterAveragingTrainingMaster;
import org.nd4j.linalg.activations.Activation;
import org.nd4j.linalg.dataset.DataSet;
import org.nd4j.linalg.factory.Nd4j;
import org.nd4j.linalg.learning.config.Nesterovs;
import org.nd4j.linalg.util.FeatureUtil;

public class InDl4jSpark {
    public static void main(String[] arguments) throws Exception {
        System.setProperty(OnSpark.CLOCK, OnSpark.OWN_CLOCK);
        Trial trial = new Trial();
        int width = trial.job.at("/spec/layers/0/size").asInt();
        var net = new NeuralNetConfiguration.Builder().updater(new Nesterovs(0.1, 0.9)).activation(Activation.RELU).list()
                .layer(new DenseLayer.Builder().nIn(128).nOut(width).build())
                .layer(new DenseLayer.Builder().nIn(width).nOut(width).build())
                .layer(new OutputLayer.Builder().nIn(width).nOut(128).activation(Activation.SOFTMAX).build());
        var spark = new JavaSparkContext(new SparkConf().setAppName("alone").setMaster("local[2]")
                .set("spark.ui.enabled", "false").set("spark.log.level", "WARN").set("spark.driver.host", "127.0.0.1"));
        var master = new ParameterAveragingTrainingMaster.Builder(2, 32).batchSizePerWorker(32).averagingFrequency(5)
                .rddTrainingApproach(RDDTrainingApproach.Direct).repartionData(Repartition.Never).build();
        var distributed = new SparkDl4jMultiLayer(spark, net.build(), master);
        List<DataSet> batches = new ArrayList<>();
        while (batches.size() < 100) {
            int[] labels = new java.util.Random().ints(32, 0, 128).toArray();
            batches.add(new DataSet(Nd4j.rand(32, 128), FeatureUtil.toOutcomeMatrix(labels, 128)));
        }
        var data = spark.parallelize(batches, 2);
        trial.begin(Map::of, null);
        while (true) {
            distributed.fit(data);
            trial.stepDone();
        }
    }
}
