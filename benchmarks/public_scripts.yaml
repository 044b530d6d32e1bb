# Public training scripts for public_scripts.py, which says how to lay out their folder.
#
# A script runs in its own directory, as `LAUNCHER FILE ARGUMENTS`. The launcher is `python` unless one is given.
# `other_rate` halves the learning rate: by more `arguments` or, where there is no flag, by a `replace` in a copy.
# The paths in `data` are relative to the script.

environments: # Python 3.11
  torch: >-
    torch==2.16.0 torchvision==0.29.2 lightning==2.6.6 jsonargparse[signatures] accelerate==1.16.0 transformers==5.27.1
    datasets==5.2.0 trl==1.20.0 peft==0.22.0 diffusers==0.43.0 evaluate scikit-learn matplotlib tensorboard tensorboardX
  # Transformers' scripts without a Trainer use a name that Accelerate 1.0 dropped.
  accelerate: torch==2.16.0 accelerate==0.34.2 transformers==4.45.2 datasets==3.6.0
  keras2: tensorflow==2.15.1 numpy==1.26.4
  jax: >-
    jax==0.10.2 optax==0.2.9 flax==0.12.8 keras==3.16.0 tensorflow-cpu==2.22.0 tensorflow-datasets==4.9.10
    importlib_resources dm-haiku clu ml_collections matplotlib tensorboard

scripts:
  torch-mnist:
    kind: PyTorch
    repository: pytorch/examples
    commit: 77f55b912142e11fcfdf5b530231fb9c52f181e8
    path: mnist/main.py
    environment: torch
    arguments: --epochs 2 --batch-size 32 --save-model
    other_rate: {arguments: --lr 0.5}
    data: MNIST's first 1,024 training and 256 test images, in ../data/MNIST/raw

  torch-vae:
    kind: PyTorch
    repository: pytorch/examples
    commit: 77f55b912142e11fcfdf5b530231fb9c52f181e8
    path: vae/main.py
    environment: torch
    arguments: --epochs 2 --batch-size 32
    other_rate: {replace: lr=1e-3, by: lr=5e-4}
    data: as torch-mnist

  torch-dcgan:
    kind: PyTorch
    repository: pytorch/examples
    commit: 77f55b912142e11fcfdf5b530231fb9c52f181e8
    path: dcgan/main.py
    environment: torch
    arguments: --dataset mnist --dataroot ../data --niter 1 --batchSize 32 --ngf 8 --ndf 8
    other_rate: {arguments: --lr 0.0001}
    data: as torch-mnist

  torch-word-language-model:
    kind: PyTorch
    repository: pytorch/examples
    commit: 77f55b912142e11fcfdf5b530231fb9c52f181e8
    path: word_language_model/main.py
    environment: torch
    arguments: --epochs 2 --emsize 32 --nhid 32 --log-interval 10
    other_rate: {arguments: --lr 10}
    data: 300, 50 and 50 lines of WikiText-2 as train.txt, valid.txt and test.txt in data/wikitext-2

  torch-time-sequence:
    kind: PyTorch
    repository: pytorch/examples
    commit: 77f55b912142e11fcfdf5b530231fb9c52f181e8
    path: time_sequence_prediction/train.py
    environment: torch
    env: {TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD: "1"} # its data is a pickled NumPy array
    arguments: --steps 10
    other_rate: {replace: lr=0.8, by: lr=0.4}
    data: traindata.pt, as from generate_sine_wave.py, but with 20 waves of 16 points

  nanogpt:
    kind: PyTorch
    repository: karpathy/nanoGPT
    commit: 3adf61e154c3fe3fca428ad6bc3818b27a3b8291
    path: train.py
    environment: torch
    arguments: >-
      config/train_shakespeare_char.py --device=cpu --compile=False --n_layer=2 --n_head=2 --n_embd=64 --block_size=64
      --batch_size=12 --max_iters=60 --lr_decay_iters=60 --warmup_iters=10 --eval_interval=30 --eval_iters=5
    other_rate: {arguments: --learning_rate=5e-4}
    data: any English text as data/shakespeare_char/input.txt, put through the prepare.py beside it

  lightning-autoencoder:
    kind: Lightning
    repository: Lightning-AI/pytorch-lightning
    commit: 7f0c3436cd3f6ad3753125672024fc415cbcb414
    path: examples/pytorch/basics/autoencoder.py
    environment: torch
    arguments: >-
      --trainer.max_epochs=2 --trainer.limit_train_batches=40 --trainer.limit_val_batches=5
      --trainer.limit_test_batches=5 --trainer.limit_predict_batches=1
    other_rate: {arguments: --model.learning_rate=0.005}
    data: all of MNIST, in ../../Datasets/MNIST/raw and in data/MNIST/raw

  lightning-fabric:
    kind: Lightning
    repository: Lightning-AI/pytorch-lightning
    commit: 7f0c3436cd3f6ad3753125672024fc415cbcb414
    path: examples/fabric/image_classifier/train_fabric.py
    environment: torch
    arguments: --epochs 2 --batch-size 32 --save-model
    other_rate: {arguments: --lr 0.5}
    data: torch-mnist's, in ../../../Datasets/MNIST/raw

  accelerate-clm:
    kind: Accelerate
    repository: huggingface/transformers
    commit: b017a9eb111a03ce61fd2cf51c90d75e483a4334
    path: examples/pytorch/language-modeling/run_clm_no_trainer.py
    environment: accelerate
    launcher: accelerate launch
    arguments: >-
      --model_name_or_path tiny-gpt2 --train_file train.txt --validation_file valid.txt --block_size 64
      --per_device_train_batch_size 4 --gradient_accumulation_steps 2 --max_train_steps 30 --output_dir out
    other_rate: {arguments: --learning_rate 2.5e-5}
    data: >-
      300 and 50 lines of WikiText-2 as train.txt and valid.txt; in tiny-gpt2, an untrained GPT-2 with 2 layers of
      width 64 and a tokenizer of 1,000 tokens

  accelerate-diffusion:
    kind: Accelerate
    repository: huggingface/diffusers
    commit: 58eb52c0803ea9af3abec60841c2a093bdf1f951
    path: examples/unconditional_image_generation/train_unconditional.py
    environment: torch
    arguments: >-
      --train_data_dir images --model_config_name_or_path tiny-unet --resolution 16 --random_flip --use_ema
      --train_batch_size 8 --num_epochs 2 --lr_warmup_steps 5 --eval_batch_size 2 --ddpm_num_inference_steps 2
      --output_dir out
    other_rate: {arguments: --learning_rate 5e-5}
    data: 128 MNIST digits as PNG files in images; in tiny-unet, the config.json of a UNet2DModel of 16 and 32 channels

  trainer-clm:
    kind: Trainer
    repository: huggingface/transformers
    commit: 56c4b5e37f92b4ee8716beca3b26dee5c5e63dc5
    path: examples/pytorch/language-modeling/run_clm.py
    environment: torch
    arguments: >-
      --model_name_or_path tiny-gpt2 --train_file train.txt --validation_file valid.txt --block_size 64 --do_train
      --per_device_train_batch_size 8 --max_steps 30 --logging_steps 10 --save_steps 15 --output_dir out
    other_rate: {arguments: --learning_rate 2.5e-5}
    data: as accelerate-clm

  trainer-sft-lora:
    kind: Trainer
    repository: huggingface/trl
    commit: f2cd57710ae345ea6428ae95363267fcf38a3dc8
    path: trl/scripts/sft.py
    environment: torch
    arguments: >-
      --model_name_or_path tiny-gpt2 --dataset_name texts --max_length 64 --use_peft --use_cpu --bf16 false
      --per_device_train_batch_size 4 --gradient_accumulation_steps 2 --max_steps 30 --output_dir out
    other_rate: {arguments: --learning_rate 1e-5}
    data: accelerate-clm's tiny-gpt2, and its paragraphs as the `text` of texts/train.jsonl

  torchrun-mnist:
    kind: torchrun
    repository: kubeflow/trainer
    commit: ee1162919408cbca4a899f2916cfcd0ecd562881
    path: examples/pytorch/mnist/mnist.py
    environment: torch
    env: {RES_OPTIONS: "attempts:0"} # or PyTorch asks a name server about the loopback address
    launcher: torchrun --nproc-per-node 2
    arguments: --epochs 2 --batch-size 32 --save-model
    other_rate: {arguments: --lr 0.005}
    data: torch-mnist's, in ../data/FashionMNIST/raw

  torchrun-mlm:
    kind: torchrun
    repository: huggingface/transformers
    commit: b017a9eb111a03ce61fd2cf51c90d75e483a4334
    path: examples/pytorch/language-modeling/run_mlm_no_trainer.py
    environment: accelerate
    env: {ACCELERATE_USE_CPU: "true", RES_OPTIONS: "attempts:0"}
    launcher: torchrun --nproc-per-node 2
    arguments: >-
      --model_name_or_path tiny-bert --train_file train.txt --validation_file valid.txt --max_seq_length 64
      --per_device_train_batch_size 4 --max_train_steps 30 --output_dir out
    other_rate: {arguments: --learning_rate 2.5e-5}
    data: accelerate-clm's texts; in tiny-bert, an untrained BERT with 2 layers of width 64 and a tokenizer of 1,000 tokens

  keras2-fit:
    kind: Keras 2
    repository: aws/amazon-sagemaker-examples
    commit: 2d519b52c3a2c2361f2b87f0d3de46fd6c0232a5
    # The repository's folder does start with a space.
    path: " archived/tensorflow2-california-housing-sagemaker-pipelines-deploy-endpoint/code/train.py"
    environment: keras2
    arguments: --train data --test data --sm-model-dir model --epochs 3
    other_rate: {arguments: --learning_rate 0.05}
    data: any regression on 8 features, with 2,048 and 256 rows, as data/x_train.npy, y_train.npy, x_test.npy and y_test.npy

  keras2-gradient-tape:
    kind: Keras 2
    repository: aws/amazon-sagemaker-examples
    commit: 2d519b52c3a2c2361f2b87f0d3de46fd6c0232a5
    path: " archived/tensorflow2_mnist/code/train.py"
    environment: keras2
    env: {SM_MODEL_DIR: model, SM_CHANNEL_TRAINING: data, SM_CHANNEL_TESTING: data, SM_CURRENT_HOST: one, SM_HOSTS: "[]"}
    arguments: --epochs 2
    other_rate: {arguments: --learning-rate 5e-4}
    data: torch-mnist's, gzipped, in data

  keras3-jax:
    kind: Keras 3
    repository: keras-team/keras
    commit: 3422977a5e38fb2f7709aaa9a08e47f0c43d0f60
    path: examples/demo_custom_layer_backend_agnostic.py
    environment: jax
    env: {KERAS_BACKEND: jax}
    other_rate: {replace: learning_rate=0.001, by: learning_rate=0.0005}
    data: none

  keras3-tensorflow:
    kind: Keras 3
    repository: keras-team/keras
    commit: 3422977a5e38fb2f7709aaa9a08e47f0c43d0f60
    path: examples/demo_subclass.py
    environment: jax
    env: {KERAS_BACKEND: tensorflow}
    other_rate: {replace: learning_rate=0.001, by: learning_rate=0.0005}
    data: none

  optax-rnn:
    kind: Optax
    repository: google-deepmind/dm-haiku
    commit: f4d858a5cbb29140855d68f81f5fd625e078a5ae
    path: examples/rnn/train.py
    environment: jax
    env: {PYTHONPATH: ../.., TFDS_DATA_DIR: data}
    arguments: >-
      --training_steps 60 --hidden_size 32 --sequence_length 32 --sample_length 16 --eval_batch_size 32
      --evaluation_interval 30 --sampling_interval 30
    other_rate: {arguments: --learning_rate 5e-4}
    data: any 100 kB of ASCII text, as TensorFlow Datasets' `tiny_shakespeare` in data

  optax-haiku:
    kind: Optax
    repository: google-deepmind/optax
    commit: e2bf79716aa0b817fe24163b70fbd0c9305be98f
    path: examples/haiku_example.py
    environment: jax
    other_rate: {replace: learning_rate = 1e-2, by: learning_rate = 5e-3}
    data: none

  flax-linen-mnist:
    kind: Flax
    repository: google/flax
    commit: 7e9bb7619d8da9d7b5d24e805e7e3e6a31551c75
    path: examples/mnist/main.py
    environment: jax
    env: {TFDS_DATA_DIR: data}
    arguments: --workdir=out --config=configs/default.py --config.num_epochs=2 --config.batch_size=32
    other_rate: {arguments: --config.learning_rate=0.05}
    data: torch-mnist's, as TensorFlow Datasets' `mnist` in data

  flax-nnx:
    kind: Flax
    repository: google/flax
    commit: 18f8f311c275d57f46d95e41b15aa97b454754c0
    path: examples/nnx_toy_examples/02_lifted_transforms.py
    environment: jax
    env: {MPLBACKEND: agg}
    other_rate: {replace: sgd(1e-3), by: sgd(5e-4)}
    data: none
