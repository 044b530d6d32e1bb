// Reads and writes float32 safetensors.

import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.channels.FileChannel;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import org.nd4j.linalg.api.ndarray.INDArray;
import org.nd4j.linalg.factory.Nd4j;
import org.nd4j.shade.jackson.databind.JsonNode;

class Tensors {
    static Map<String, INDArray> read(Path path) throws IOException {
        Map<String, INDArray> tensors = new LinkedHashMap<>();
        try (FileChannel file = FileChannel.open(path)) {
            byte[] header = new byte[(int) mapped(file, 0, 8).getLong()];
            mapped(file, 8, header.length).get(header);
            for (var entry : (Iterable<Map.Entry<String, JsonNode>>) Trial.JSON.readTree(header)::fields) {
                if (entry.getValue().has("shape")) {
                    long[] span = Trial.JSON.treeToValue(entry.getValue().get("data_offsets"), long[].class);
                    long[] shape = Trial.JSON.treeToValue(entry.getValue().get("shape"), long[].class);
                    float[] values = new float[(int) ((span[1] - span[0]) / 4)];
                    mapped(file, 8 + header.length + span[0], 4L * values.length).asFloatBuffer().get(values);
                    tensors.put(entry.getKey(), Nd4j.create(values, shape, 'c'));
                }
            }
        }
        return tensors;
    }

    static void write(Path path, Map<String, INDArray> tensors) throws IOException {
        Map<String, Object> entries = new LinkedHashMap<>();
        long offset = 0;
        for (var one : tensors.entrySet()) {
            var span = List.of(offset, offset += 4 * one.getValue().length());
            entries.put(one.getKey(), Map.of("dtype", "F32", "shape", one.getValue().shape(), "data_offsets", span));
        }
        byte[] header = Trial.JSON.writeValueAsBytes(entries);
        try (var file = Files.newOutputStream(path)) {
            file.write(buffer(8).putLong(header.length).array());
            file.write(header);
            for (INDArray tensor : tensors.values()) {
                ByteBuffer bytes = buffer(4 * (int) tensor.length());
                bytes.asFloatBuffer().put(tensor.dup('c').data().asFloat());
                file.write(bytes.array());
            }
        }
    }

    private static ByteBuffer buffer(int size) {
        return ByteBuffer.allocate(size).order(ByteOrder.LITTLE_ENDIAN);
    }

    private static ByteBuffer mapped(FileChannel file, long first, long size) throws IOException {
        return file.map(FileChannel.MapMode.READ_ONLY, first, size).order(ByteOrder.LITTLE_ENDIAN);
    }
}
