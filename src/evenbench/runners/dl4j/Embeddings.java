// Trains word2vec or doc2vec in Deeplearning4j.

import java.io.BufferedOutputStream;
import java.io.FileOutputStream;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.charset.StandardCharsets;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.deeplearning4j.models.embeddings.learning.impl.elements.CBOW;
import org.deeplearning4j.models.embeddings.learning.impl.elements.SkipGram;
import org.deeplearning4j.models.embeddings.learning.impl.sequence.DBOW;
import org.deeplearning4j.models.embeddings.learning.impl.sequence.DM;
import org.deeplearning4j.models.paragraphvectors.ParagraphVectors;
import org.deeplearning4j.models.word2vec.VocabWord;
import org.deeplearning4j.models.word2vec.Word2Vec;
import org.deeplearning4j.text.documentiterator.LabelsSource;
import org.deeplearning4j.text.sentenceiterator.BasicLineIterator;
import org.deeplearning4j.text.tokenization.tokenizerfactory.DefaultTokenizerFactory;
import org.nd4j.shade.jackson.databind.JsonNode;

public class Embeddings {
    // Tokens are in lower case, so none is taken for a document's label.
    static final String LABEL = "LINE";

    public static void main(String[] arguments) throws IOException {
        Trial trial = new Trial();
        JsonNode job = trial.job;
        boolean ofDocuments = job.at("/spec/architecture").asText().matches("dbow|dm");
        Word2Vec model = configured(job, ofDocuments);
        model.buildVocab();
        List<VocabWord> all = List.copyOf(model.vocab().vocabWords());
        if (needsEmptyPaths(job)) {
            all.forEach(word -> word.setCodeLength((short) 0));
        }
        model.fit();
        save(model, all.stream().filter(word -> word.isLabel() == ofDocuments).toList(), job.get("output").asText());
        tell(trial, model, all.stream().filter(word -> !word.isLabel()).toList());
        // Its worker threads would keep the process alive.
        System.exit(0);
    }

    static Word2Vec configured(JsonNode job, boolean ofDocuments) throws IOException {
        JsonNode spec = job.get("spec");
        String architecture = spec.get("architecture").asText();
        Word2Vec.Builder builder;
        if (ofDocuments) {
            builder = new ParagraphVectors.Builder()
                    .labelsSource(new LabelsSource(LABEL))
                    .trainWordVectors(architecture.equals("dm"))
                    .sequenceLearningAlgorithm(architecture.equals("dm") ? new DM<>() : new DBOW<>());
        } else {
            builder = new Word2Vec.Builder()
                    .elementsLearningAlgorithm(architecture.equals("cbow") ? new CBOW<>() : new SkipGram<>());
        }
        if (job.at("/params/batch_size").isInt()) {
            builder.batchSize(job.at("/params/batch_size").asInt());
        }
        return builder.iterate(new BasicLineIterator(job.at("/inputs/corpus").asText()))
                .tokenizerFactory(new DefaultTokenizerFactory())
                .layerSize(spec.get("dimensions").asInt())
                // It shrinks a window by a signed remainder, so that n gives widths from 1 to 2n - 1.
                .windowSize((spec.get("window").asInt() + 1) / 2)
                .useHierarchicSoftmax(spec.get("negative").asInt() == 0 || needsEmptyPaths(job))
                .negativeSample(spec.get("negative").asInt())
                .sampling(spec.get("sample").asDouble())
                .minWordFrequency(spec.get("min_count").asInt())
                .epochs(spec.get("epochs").asInt())
                .iterations(1)
                .resetModel(false)
                .learningRate(spec.get("lr").asDouble())
                .minLearningRate(spec.get("min_lr").asDouble())
                .seed(job.get("seed").asLong())
                .workers(job.get("threads").asInt())
                .build();
    }

    // Its native CBOW refuses a batch unless hierarchical softmax is on. With empty paths that trains nothing.
    static boolean needsEmptyPaths(JsonNode job) {
        return job.at("/spec/architecture").asText().matches("cbow|dm") && job.at("/spec/negative").asInt() > 0;
    }

    static void save(Word2Vec model, List<VocabWord> words, String path) throws IOException {
        int size = model.lookupTable().layerSize();
        var values = model.lookupTable().getWeights().data().asNioFloat();
        ByteBuffer row = ByteBuffer.allocate(4 * size).order(ByteOrder.LITTLE_ENDIAN);
        try (var file = new BufferedOutputStream(new FileOutputStream(path))) {
            file.write((words.size() + " " + size + "\n").getBytes(StandardCharsets.UTF_8));
            for (VocabWord word : words) {
                file.write((word.getLabel().replace(LABEL, "") + " ").getBytes(StandardCharsets.UTF_8));
                row.asFloatBuffer().put(values.slice(word.getIndex() * size, size));
                file.write(row.array());
            }
        }
    }

    static void tell(Trial trial, Word2Vec model, List<VocabWord> words) {
        JsonNode job = trial.job;
        var used = model.getConfiguration();
        Map<String, Object> work = new HashMap<>();
        work.put("architecture", job.at("/spec/architecture"));
        boolean hasPaths = used.isUseHierarchicSoftmax() && words.get(0).getCodeLength() > 0;
        work.put("objective", hasPaths ? "hierarchical" : "negative");
        work.put("negative", (int) used.getNegative());
        work.put("window", 2 * used.getWindow() - 1);
        work.put("noise_exponent", 0.75);
        work.put("sample", used.getSampling());
        work.put("vocabulary", words.size());
        work.put("tokens", used.getEpochs() * words.stream().mapToLong(word -> (long) word.getElementFrequency()).sum());
        boolean sharesNoise = job.at("/spec/architecture").asText().equals("dbow") && used.getNegative() > 0;
        var notes = sharesNoise ? List.of("draws one set of noise words for a whole document") : List.of();
        var versions = Map.of("dl4j", Trial.version());
        var facts = Map.of("work", work, "notes", notes, "batch_size", used.getBatchSize(), "frameworks", versions);
        trial.describe(facts);
    }
}
