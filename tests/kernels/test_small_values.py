"""Results near 0 keep their digits, which a bound relative to the largest value does not show."""

import math

import numpy as np
import pytest

from differential import check
from support import assert_close, assert_relatively_close, normal

TINY = np.geomspace(1e-30, 1, 200)
# Down to where an exponential leaves the normal numbers.
X = np.float32([*TINY, *-TINY, *np.linspace(-80, 80, 641)])


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softplus(x):
    return np.logaddexp(x, 0)


def softmax(x, axis):
    terms = np.exp(x - x.max(axis, keepdims=True))
    return terms / terms.sum(axis, keepdims=True)


def elu(x):
    return np.where(x > 0, x, np.expm1(x))


FORMULAS = {
    "Celu": elu,
    "Elu": elu,
    "Erf": np.vectorize(math.erf),
    "Exp": np.exp,
    "Gelu": lambda x: x * np.vectorize(math.erfc)(-x / 2**0.5) / 2,
    'Gelu<approximate = "tanh">': lambda x: x * sigmoid(1.5957691216 * (x + 0.044715 * x**3)),
    "Mish": lambda x: x * np.tanh(softplus(x)),
    "Selu": lambda x: 1.05070102 * np.where(x > 0, x, 1.67326319 * np.expm1(x)),
    "Sigmoid": sigmoid,
    "Sinh": np.sinh,
    "Softplus": softplus,
    "Softsign": lambda x: x / (1 + abs(x)),
    "Swish": lambda x: x * sigmoid(x),
    "Tanh": np.tanh,
}


def inputs_for(op):
    """The manual says that Gelu's tail has an absolute bound only, as 1 + erf has everywhere."""
    return X[X > -3] if op == "Gelu" else X


def check_digits(body, x, formula, **weights):
    def close(actual, exact):
        # What lies below this went through an exponential that is no normal number.
        counts = abs(exact) > 1e-35
        assert_relatively_close(actual[counts], exact[counts], 1e-4)

    with np.errstate(over="ignore"):
        check(body, [{"x": x}], "y", 24, 1, lambda x: [formula(np.float64(x))], close, **weights)


@pytest.mark.parametrize("op", FORMULAS)
def test_an_activation(op):
    check_digits(f"y = {op}(x)", inputs_for(op), FORMULAS[op])


@pytest.mark.parametrize("op", FORMULAS)
def test_an_activation_that_is_fused_onto_a_product(op):
    body = f"p = MatMul(x, one) y = {op}(p)"
    check_digits(body, inputs_for(op)[:, None], FORMULAS[op], one=np.ones((1, 1), np.float32))


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_the_tail_of_a_softmax(axis):
    x = 12 * normal(19, 5, 67)
    check_digits(f"y = Softmax<axis = {axis}>(x)", x, lambda x: softmax(x, axis))


@pytest.mark.parametrize("queries", [1, 30])
def test_the_small_weights_of_an_attention(queries):
    keys = np.eye(33, dtype=np.float32)[None]
    body = "s = MatMul(x, keys) p = Softmax(s) y = MatMul(p, keys)"
    check_digits(body, 12 * normal(1, queries, 33), lambda x: softmax(x, 2), keys=keys)


def test_the_usual_comparison_sees_a_wrong_tail():
    expected = np.float32([[1 - 1e-6, 1e-6]])
    with pytest.raises(AssertionError):
        assert_close(expected * np.float32([1, 1.01]), expected)
