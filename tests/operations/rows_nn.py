import numpy as np
from scipy import special

from minijax import image, nn
from tests.operations.table import Row, integers, normal, uniform

MASK = np.array([[True, False, True, True], [False] * 4, [True] * 4])
ACTIVATIONS = {
    "relu": lambda x: np.maximum(x, 0),
    "relu6": lambda x: x.clip(0, 6),
    "leaky_relu": lambda x: np.maximum(x, x / 100),
    "hard_tanh": lambda x: x.clip(-1, 1),
    "hard_silu": lambda x: x * (x / 6 + 0.5).clip(0, 1),
    "elu": lambda x: np.where(x > 0, x, np.expm1(x)),
    "selu": lambda x: np.where(x > 0, 1.050701 * x, 1.758099 * np.expm1(x)),
    "sigmoid": special.expit,
    "silu": lambda x: x * special.expit(x),
    "gelu": lambda x: x * special.expit(1.595769 * x + 0.0713548 * x**3),
    "softplus": lambda x: np.logaddexp(x, 0),
    "log_sigmoid": special.log_expit,
    "mish": lambda x: x * np.tanh(np.logaddexp(x, 0)),
    "soft_sign": lambda x: x / (1 + abs(x)),
    "squareplus": lambda x: (x + np.hypot(x, 2)) / 2,
    "sparse_plus": lambda x: np.where(x > 1, x, np.maximum(x + 1, 0) ** 2 / 4),
    "sparse_sigmoid": lambda x: (x / 2 + 0.5).clip(0, 1),
}


def causal_attention(q, k, v):
    logits = np.einsum("tnh,sh->nts", q, k[:, 0]) / np.sqrt(q.shape[-1])
    weights = special.softmax(np.where(np.tri(len(q), len(k)), logits, -np.inf), -1)
    return np.einsum("nts,sh->tnh", weights, v[:, 0])


ROWS = [
    Row(
        "activations",
        lambda x: {name: getattr(nn, name)(x) for name in ACTIVATIONS},
        lambda x: {name: function(x) for name, function in ACTIVATIONS.items()},
        (uniform(-7, 7, 40),),
    ),
    Row(
        "activations with options",
        lambda x, a: (nn.celu(x, a), nn.gelu(x, False), nn.glu(x, 0), nn.log1mexp(a)),
        lambda x, a: (
            np.where(x > 0, x, a * np.expm1(x / a)),
            x * special.ndtr(x),
            x[:1] * special.expit(x[1:]),
            np.log(1 - np.exp(-a)),
        ),
        (normal(2, 6), uniform(0.1, 2, 6)),
    ),
    Row(
        "softmax",
        lambda x: (nn.softmax(x), nn.softmax(x, (0, 2)), nn.log_softmax(x, 1)),
        lambda x: (special.softmax(x, -1), special.softmax(x, (0, 2)), special.log_softmax(x, 1)),
        (uniform(100, 103, 2, 3, 4),),
    ),
    Row(
        "masked softmax",
        lambda x: nn.softmax(x, where=MASK),
        lambda x: np.nan_to_num(special.softmax(np.where(MASK, x, -np.inf), -1)),
        (normal(3, 4),),
    ),
    Row("softmax of nothing", nn.softmax, lambda x: x, (normal(2, 0),)),
    Row(
        "logsumexp",
        lambda x, b: (nn.logsumexp(x), nn.logsumexp(x, -1, b, True, True), nn.logmeanexp(x, 0)),
        lambda x, b: (
            special.logsumexp(x),
            special.logsumexp(x, -1, b, True, True),
            special.logsumexp(x, 0, 0.5),
        ),
        (normal(2, 3), uniform(-2, -1, 3)),
    ),
    Row(
        "standardize",
        lambda x: [nn.standardize(x, 0, algorithm=name) for name in ("fast", "stable")],
        lambda x: [(x - x.mean(0)) / np.sqrt(x.var(0) + 1e-5)] * 2,
        (normal(8, 2),),
    ),
    Row(
        "one_hot",
        lambda x: nn.one_hot(x, 300, axis=1),
        lambda x: x[:, None] == np.arange(300)[:, None],
        (integers(-2, 9, 2, 3, dtype=np.int8),),
        np.float32,
    ),
    Row(
        "attention",
        lambda *xs: nn.dot_product_attention(*xs, is_causal=True),
        causal_attention,
        (normal(3, 2, 4), normal(5, 1, 4), normal(5, 1, 4)),
    ),
    Row(
        "resize",
        lambda x: (
            image.resize(x, (2, 8), "nearest"),
            image.resize(x, (2, 2), "area"),
            image.resize(x, (2, 7), "linear"),
        ),
        lambda x: (
            x.repeat(2, 1),
            x.reshape(2, 2, 2).mean(2),
            np.array([np.interp((np.arange(7) + 0.5) * 4 / 7 - 0.5, range(4), row) for row in x]),
        ),
        (normal(2, 4),),
    ),
    Row(
        "translate",
        lambda x: image.scale_and_translate(x, (5,), (0,), np.ones(1), np.ones(1), "lanczos3"),
        lambda x: np.append(0, x[:4]),
        (normal(5),),
    ),
]
