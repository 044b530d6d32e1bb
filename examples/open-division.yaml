# Which framework reaches 70% on CIFAR-10 first, each with the structure of its own classic example?
# Without CIFAR-10: --set data=fashion-mnist --set image_size=32 --set target=0.85
name: best-structure
division: open
budget: 6h
workloads:
  - {name: cifar10-convnet, target: 0.7, epochs: 12, grade_every: 250}
contenders:
  - {name: caffe-quick, use: caffe}
  - name: dl4j-full  # Caffe's "full" net, its local response norm across channels
    use: dl4j
    params:
      layers:
        - {conv: 32, kernel: 5, padding: 2}
        - &max {maxpool: 3, stride: 2, padding: same}
        - relu
        - &lrn {lrn: 3, alpha: 5e-5, k: 1}
        - {conv: 32, kernel: 5, padding: 2}
        - relu
        - &mean {avgpool: 3, stride: 2, padding: same}
        - *lrn
        - {conv: 64, kernel: 5, padding: 2}
        - relu
        - *mean
        - {dense: classes}
  - name: tensorflow-tutorial
    use: tensorflow
    params:
      batch_size: 128
      weight_decay: 0.001
      layers: [
        &conv64 {conv: 64, kernel: 5, padding: same}, relu, *max, &wide {lrn: 9, alpha: 0.001, k: 1},
        *conv64, relu, *wide, *max,
        {dense: 384}, relu, {dense: 192}, relu, {dense: classes}]
  - name: torch-network-in-network
    use: torch
    params:
      batch_size: 128
      lr: 0.1
      weight_decay: 0.0005
      schedule: cosine
      layers: [
        &five {conv: 192, kernel: 5, padding: 2}, batchnorm, relu,
        {conv: 160, kernel: 1}, batchnorm, relu, {conv: 96, kernel: 1}, batchnorm, relu, *max, {dropout: 0.5},
        *five, batchnorm, relu,
        &one {conv: 192, kernel: 1}, batchnorm, relu, *one, batchnorm, relu, *mean, {dropout: 0.5},
        {conv: 192, kernel: 3, padding: 1}, batchnorm, relu,
        *one, batchnorm, relu, {conv: classes, kernel: 1}, batchnorm, relu, {avgpool: 8}]
