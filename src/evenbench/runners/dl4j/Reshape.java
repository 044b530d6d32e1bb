// Reshapes in the harness's order, with channels last, though DL4J holds them first.

import java.util.stream.IntStream;
import java.util.stream.LongStream;
import org.deeplearning4j.nn.conf.inputs.InputType;
import org.deeplearning4j.nn.conf.preprocessor.BaseInputPreProcessor;
import org.deeplearning4j.nn.workspace.ArrayType;
import org.deeplearning4j.nn.workspace.LayerWorkspaceMgr;
import org.nd4j.linalg.api.ndarray.INDArray;

public class Reshape extends BaseInputPreProcessor {
    // Public, since replicas are made through JSON.
    public long[] from, to;

    static INDArray channelsFirst(INDArray batch) {
        int last = batch.rank() - 1;
        int[] axes = IntStream.rangeClosed(0, last).map(axis -> axis == 0 ? 0 : axis == 1 ? last : axis - 1).toArray();
        return last > 1 ? batch.permute(axes) : batch;
    }

    static long[] batched(long count, long[] shape) {
        return LongStream.concat(LongStream.of(count), LongStream.of(shape)).toArray();
    }

    @Override
    public INDArray preProcess(INDArray input, int batchSize, LayerWorkspaceMgr workspaces) {
        return reshaped(input, to, workspaces, ArrayType.ACTIVATIONS);
    }

    @Override
    public INDArray backprop(INDArray gradient, int batchSize, LayerWorkspaceMgr workspaces) {
        return reshaped(gradient, from, workspaces, ArrayType.ACTIVATION_GRAD);
    }

    @Override
    public InputType getOutputType(InputType input) {
        return to.length == 1 ? InputType.feedForward(to[0]) : InputType.recurrent(to[1], to[0]);
    }

    private static INDArray reshaped(INDArray batch, long[] shape, LayerWorkspaceMgr workspaces, ArrayType type) {
        int last = batch.rank() - 1;
        int[] axes = IntStream.rangeClosed(0, last).map(axis -> axis == 0 ? 0 : axis == last ? 1 : axis + 1).toArray();
        INDArray copy = workspaces.dup(type, batch.permute(axes), 'c').reshape('c', batched(batch.size(0), shape));
        return shape.length > 1 ? workspaces.dup(type, channelsFirst(copy), 'c') : copy;
    }
}
