// Has DL4J convolve through oneDNN. Its own switch for that looks for a class that 1.0.0-M2.1 has moved.

import org.deeplearning4j.nn.api.Layer;
import org.deeplearning4j.nn.layers.convolution.ConvolutionLayer;
import org.deeplearning4j.nn.layers.mkldnn.MKLDNNConvHelper;
import org.nd4j.linalg.api.buffer.DataType;

class OneDnn {
    static void use(Layer[] layers) {
        try {
            var helper = ConvolutionLayer.class.getDeclaredField("helper");
            helper.setAccessible(true);
            for (Layer layer : layers) {
                if (layer instanceof ConvolutionLayer) {
                    helper.set(layer, new MKLDNNConvHelper(DataType.FLOAT));
                }
            }
        } catch (ReflectiveOperationException error) {
            throw new IllegalStateException("this DL4J can't be given oneDNN. Set the option onednn to false", error);
        }
    }
}
