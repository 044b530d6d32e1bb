import tensorflow as tf
from setting import DECAY, INPUTS, LABELS, LENET, LR, MOMENTUM, START, VARIANT, groups

w = {name: tf.Variable(value) for name, value in START.items()}
velocity = {name: tf.Variable(tf.zeros_like(value)) for name, value in START.items()}
inputs, labels = tf.constant(INPUTS), tf.constant(LABELS)


@tf.function(jit_compile="xla" in VARIANT)
def update(x, y):
    with tf.GradientTape() as tape:
        for name in ("conv1", "conv2") if LENET else ():
            x = tf.nn.bias_add(tf.nn.conv2d(x, w[f"{name}.weight"], 1, "VALID"), w[f"{name}.bias"])
            x = tf.nn.max_pool2d(x, 2, 2, "VALID")
        x = tf.nn.relu(tf.nn.bias_add(tf.reshape(x, (len(y), -1)) @ w["dense1.weight"], w["dense1.bias"]))
        scores = tf.nn.bias_add(x @ w["dense2.weight"], w["dense2.bias"])
        loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(y, scores))
    for name, gradient in tape.gradient(loss, w).items():
        handles = {"var": w[name].handle, "accum": velocity[name].handle}
        gradient += DECAY * w[name]
        tf.raw_ops.ResourceApplyMomentum(**handles, lr=LR, grad=gradient, momentum=MOMENTUM, use_nesterov=True)


@tf.function
def train(group):
    for rows in tf.unstack(group):
        update(tf.gather(inputs, rows), tf.gather(labels, rows))


for group in groups(sync=tf.test.experimental.sync_devices):
    for part in [group] if "unrolled" in VARIANT else group[:, None]:
        train(part)
