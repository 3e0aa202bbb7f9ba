import torch


def loss(outputs, target, *, strength):
    spread = outputs - outputs.mean(0)
    return (0.5 * (outputs - target) ** 2 - strength * spread.abs()).sum((0, 2))


def jitter(x, y):
    return x + 0.1 * torch.randn_like(x), y
