"""Asserts what scripts rely on in `jax.jit`, and takes 6 steps on the way. It passes without evenbench too."""

import copy
import functools
import inspect
import pickle

import jax
import jax.numpy as jnp
import optax

traces = []


def loss_of(w, x):
    return jnp.mean((x @ w) ** 2)


def step(w, x, rate=0.1):
    """One update."""
    traces.append(rate)
    return w - rate * jax.grad(loss_of)(w, x)


class Trainer:
    @functools.partial(jax.jit, static_argnums=0)
    def step(self, w, x):
        return step(w, x)


w, x = jnp.ones((3, 2)), jnp.ones((4, 3))
jitted = jax.jit(step, static_argnames="rate")
assert (jitted.__name__, jitted.__doc__) == ("step", "One update.")
assert list(inspect.signature(jitted).parameters) == ["w", "x", "rate"]
assert isinstance(jitted, jax.stages.Wrapped)

for _ in range(3):
    w = jitted(w, x=x)
assert traces == [0.1]
jitted.clear_cache()
w = jitted(w, x, 0.2)
w = copy.deepcopy(jitted)(w, x, rate=0.2)
w = Trainer().step(w, x)

# None of these is a step.
assert jitted.eval_shape(w, x).shape == jax.eval_shape(jitted, w, x).shape == (3, 2)
assert "dot_general" in jitted.lower(w, x).as_text() and jitted.trace(w, x).jaxpr.eqns
assert jax.vmap(jitted, (None, 0))(w, x[None]).shape == (1, 3, 2)
assert jax.export.export(jitted)(w, x).out_avals[0].shape == (3, 2)
assert jax.jit(jax.jit(loss_of))(w, x) == jax.jit(static_argnums=())(loss_of)(w, x)
for function in (jax.jit, jax.value_and_grad, jax.tree.map, optax.adam, optax.apply_updates):
    assert pickle.loads(pickle.dumps(function)) is function
assert "learning_rate" in optax.inject_hyperparams(optax.adam)(learning_rate=0.1).init(w).hyperparams
try:
    jax.jit(loss_of)(w, jnp.ones((4, 5)))
except TypeError as error:
    assert "contracting dimensions" in str(error)
else:
    raise AssertionError("the shapes do not fit")
