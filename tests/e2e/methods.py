"""The methods that are not linear, in float64, from their descriptions in docs/merging.md."""

import math

import numpy as np
from numpy.linalg import norm


def over(top, bottom, otherwise=0.0):
    with np.errstate(all="ignore"):
        return np.where(bottom == 0, otherwise, np.divide(top, bottom))


def tensor_sum(x, y, a, b):
    if a.ndim == 0:
        return a
    outer, inner, ends = (a, b, (y, x + y)) if x + y <= 1 else (b, a, (x + y - 1, y))
    rows = slice(*(max(math.floor(len(a) * end), 0) for end in ends))
    result = outer.copy()
    result[rows] = inner[rows]
    return result


def euclidean_add_difference(x, y, a, b, c):
    blend = (1 - x) * (a - c) + x * (b - c)
    size = np.sqrt((1 - x) * over(a - c, norm(a - c)) ** 2 + x * over(b - c, norm(b - c)) ** 2)
    return c + np.copysign(size, blend) * over(norm(blend), norm(size))


def multiply_difference(x, y, a, b, c):
    return c + np.copysign(abs(a - c) ** (1 - x) * abs(b - c) ** x, (1 - y) * (a - c) + y * (b - c))


def similarity_add_difference(x, y, a, b, c):
    alike = y * (1 + over(a * b, np.maximum(a * a, b * b), 1.0)) / 2
    return (1 - alike) * (a + x * (b - c)) + alike * (a + x / 2 * (b - a))


def ties_add_difference(x, y, a, b, c):
    rank = min(max(math.floor((1 - y) * a.size), 1), a.size) - 1
    changes = np.stack([d * (abs(d) >= np.partition(abs(d).ravel(), rank)[rank]) for d in (a - c, b - c)])
    agrees = np.sign(changes) == np.sign(np.sign(changes).sum(0))
    return c + x * over((changes * agrees).sum(0), agrees.sum(0))


def top_k_tensor_sum(x, y, a, b):
    start, width = (y + min(x, 0)) % 1, min(abs(x), 1)
    wraps = start + width > 1
    magnitudes = np.append(-1, np.sort(abs(a).ravel()))
    low, high = (magnitudes[round(end * a.size)] for end in sorted([start, start + width - wraps]))
    moved = np.sort(a.ravel())[b.ravel().argsort(kind="stable").argsort()].reshape(a.shape)
    return np.where(((abs(moved) > low) & (abs(moved) <= high)) ^ wraps, moved, a)


def distribution_crossover(x, y, a, b, c):
    if a.ndim == 0:
        return x * a + (1 - x) * b
    order = c.ravel().argsort(kind="stable")
    low, high = (np.fft.rfft(model.ravel()[order]) for model in (a, b))
    places = np.arange(len(low)) / len(low)
    share = np.clip((places - x) / y + 0.5, 0, 1) if y > 0 else places >= x
    return np.fft.irfft(low * (1 - share) + high * share, a.size)[order.argsort()].reshape(a.shape)


def slerp(x, y, a, b):
    angle = math.acos(np.clip(over(np.vdot(a, b), norm(a) * norm(b), 1.0), -1, 1))
    if math.sin(angle) < 1e-4:
        return (1 - x) * a + x * b
    direction = math.sin((1 - x) * angle) * a / norm(a) + math.sin(x * angle) * b / norm(b)
    return direction / math.sin(angle) * ((1 - x) * norm(a) + x * norm(b))


def train_difference(x, y, a, b, c):
    return a + 1.8 * x * (b - c) * over(abs(b - a), abs(b - a) + abs(b - c))


def add_perpendicular(x, y, a, b, c):
    return a + x * (b - c - (a - c) * over(np.vdot(a - c, b - c), np.vdot(a - c, a - c)))


ALL = {
    method.__name__: method
    for method in (
        tensor_sum,
        euclidean_add_difference,
        multiply_difference,
        similarity_add_difference,
        ties_add_difference,
        top_k_tensor_sum,
        distribution_crossover,
        slerp,
        train_difference,
        add_perpendicular,
    )
}
