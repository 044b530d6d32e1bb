# Twelve public models of text, images and sound, one input at a time, in three runtimes: about 45 minutes on two cores.
workloads:
  - name: infer
    model:
      - distilbert/distilbert-base-uncased-finetuned-sst-2-english
      - sentence-transformers/all-MiniLM-L6-v2
      - cross-encoder/ms-marco-MiniLM-L6-v2
      - dslim/bert-base-NER
      - distilbert/distilgpt2
      - google-t5/t5-small
      - timm/resnet18.a1_in1k
      - microsoft/resnet-50
      - google/vit-base-patch16-224
      - facebook/dinov2-small
      - openai/whisper-tiny
      - facebook/wav2vec2-base-960h
contenders: [torch, onnxruntime, openvino]
device: cpu
rounds: 4
why: false
