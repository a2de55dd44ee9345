"""Plain dense pieces, from which each model's test transcribes its equations."""

import torch
import torch.nn.functional as F


def interactions(dataset):
    return torch.tensor(dataset.inter_matrix().toarray(), dtype=torch.float32)


def features(data):
    return {name: torch.tensor(modality.vectors) for name, modality in data.dataset.modalities().items()}


def bipartite(matrix):
    upper = F.pad(matrix, (matrix.shape[0], 0, 0, matrix.shape[1]))
    return upper + upper.T


def normalized(adjacency):
    sums = adjacency.sum(1)
    scale = torch.where(sums > 0, sums.clamp_min(1e-12) ** -0.5, 0)
    return scale[:, None] * adjacency * scale


def knn(vectors, k, weighted=False):
    """Each item's k nearest items by cosine. Row and column 0 are padding."""
    unit = F.normalize(vectors[1:])
    values, indices = (unit @ unit.T).topk(k)
    values = values.clamp_min(0) if weighted else torch.ones_like(values)
    return F.pad(torch.zeros(len(unit), len(unit)).scatter(1, indices, values), (1, 0, 1, 0))


def light_gcn(adjacency, x, layers):
    return torch.stack([adjacency.matrix_power(layer) @ x for layer in range(layers + 1)]).mean(0)


def bpr(users, positives, negatives):
    return -((users * positives).sum(1) - (users * negatives).sum(1)).sigmoid().log().mean()


def triples(batch):
    return batch["user_id"], batch["item_id"], batch["neg_item_id"]


def randomize(model, scale=0.3):
    """Weights of a size at which every term of a loss matters."""
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.copy_(scale * torch.randn_like(parameter))


def assert_same_loss(model, ours, theirs, tolerance=1e-4):
    """Each term, and the gradient of the sum for each parameter."""
    torch.testing.assert_close(torch.stack(ours), torch.stack(theirs), rtol=tolerance, atol=1e-6)
    names, parameters = zip(*model.named_parameters(), strict=True)
    gradients = [torch.autograd.grad(sum(terms), parameters, materialize_grads=True) for terms in (ours, theirs)]
    for name, mine, expected in zip(names, *gradients, strict=True):
        torch.testing.assert_close(mine, expected, rtol=0, atol=tolerance * expected.abs().max() + 1e-7, msg=name)


def assert_same_scores(model, users, items):
    ours = model.eval().embeddings()
    torch.testing.assert_close(ours[0][1:] @ ours[1][1:].T, users[1:] @ items[1:].T, rtol=1e-4, atol=1e-4)
