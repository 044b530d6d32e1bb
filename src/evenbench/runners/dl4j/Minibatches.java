// The ways in which one round's minibatches reach Spark's workers.

import java.io.IOException;
import java.io.Serializable;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.Iterator;
import java.util.List;
import org.apache.spark.api.java.JavaRDD;
import org.apache.spark.api.java.JavaSparkContext;
import org.nd4j.linalg.api.ndarray.INDArray;
import org.nd4j.linalg.dataset.DataSet;
import org.nd4j.linalg.factory.Nd4j;
import scala.Tuple2;

record Minibatches(int size, long[] shape, int classes, int workers) implements Serializable {
    // Each worker gets a partition, with its paths' minibatches in their order.
    JavaRDD<DataSet> load(JavaSparkContext spark, String loading, List<String> paths) throws IOException {
        if (loading.equals("paths")) {
            return spark.parallelize(paths, workers).map(path -> decoded(Files.readAllBytes(Path.of(path))));
        }
        if (loading.equals("parallelize")) {
            List<DataSet> all = new ArrayList<>();
            for (String path : paths) {
                all.add(decoded(Files.readAllBytes(Path.of(path))));
            }
            return spark.parallelize(all, workers);
        }
        JavaRDD<DataSet> all = spark.emptyRDD();
        for (int each = paths.size() / workers, first = 0; first < paths.size(); first += each) {
            // Hadoop would take brackets, commas and the like in a path for a pattern.
            var own = paths.subList(first, first + each).stream()
                    .map(path -> "file:" + path.replaceAll("[^\\w/.-]", "?"));
            String listed = String.join(",", own.toList());
            all = all.union(loading.equals("csv")
                    ? spark.textFile(listed, 1).coalesce(1).mapPartitions(this::parsed)
                    : spark.binaryFiles(listed, 1).coalesce(1).mapPartitions(files -> {
                        List<Tuple2<String, byte[]>> read = new ArrayList<>();
                        files.forEachRemaining(file -> read.add(new Tuple2<>(file._1(), file._2().toArray())));
                        read.sort(Comparator.comparing(Tuple2::_1));
                        return read.stream().map(file -> decoded(file._2())).iterator();
                    }));
        }
        return all;
    }

    private DataSet decoded(byte[] content) {
        float[] values = new float[content.length / 4];
        ByteBuffer.wrap(content).order(ByteOrder.LITTLE_ENDIAN).asFloatBuffer().get(values);
        return fromRows(values);
    }

    private Iterator<DataSet> parsed(Iterator<String> lines) {
        List<DataSet> batches = new ArrayList<>();
        while (lines.hasNext()) {
            float[] values = null;
            for (int row = 0; row < size; row++) {
                String[] cells = lines.next().split(",");
                values = row == 0 ? new float[size * cells.length] : values;
                for (int column = 0; column < cells.length; column++) {
                    values[row * cells.length + column] = Float.parseFloat(cells[column]);
                }
            }
            batches.add(fromRows(values));
        }
        return batches.iterator();
    }

    // A row is a sample's values, and then its class.
    private DataSet fromRows(float[] values) {
        int width = values.length / size - 1;
        float[] inputs = new float[size * width], labels = new float[size * classes];
        for (int row = 0; row < size; row++) {
            System.arraycopy(values, row * (width + 1), inputs, row * width, width);
            labels[row * classes + (int) values[row * (width + 1) + width]] = 1;
        }
        INDArray x = Reshape.channelsFirst(Nd4j.create(inputs, Reshape.batched(size, shape), 'c'));
        return new DataSet(x, Nd4j.create(labels, new long[] {size, classes}, 'c'));
    }
}
