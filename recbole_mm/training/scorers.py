"""Fitting the second stage's network on validation. Each user is judged by a network that only others trained."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from recbole_mm import ops
from recbole_mm.reranking.scorer import Scorer
from recbole_mm.training.examples import Examples

FOLDS = 3  # user u is in the fold u % FOLDS

_CANDIDATES_PER_STEP = 10_000
_PASSES = 12  # over the examples, if that takes a number of steps within these bounds:
_FEWEST_STEPS, _MOST_STEPS = 200, 800
_RATE = 0.02
_PRIOR = 10.0  # how firmly the weights keep to the first stage's order, in labels' worth of evidence
_SAMPLED_EXAMPLES = 500  # over which the features are standardised
_JUDGED_PLACES = 20
_FEWEST_FOR_PROOF = 30  # examples


class Plan(NamedTuple):
    hidden_units: int
    judged_list: int  # which of an example's masks of candidates matches how the run recommends by default
    needs_proof: bool  # whether the network must show a gain, or only no loss


class _Networks(nn.Module):
    """One network for each fold, side by side, on standardised features. They start near the first stage's order."""

    def __init__(self, n_features: int, hidden_units: int, generator: torch.Generator) -> None:
        super().__init__()
        self.neutral = torch.zeros(FOLDS, 1 + hidden_units, n_features)
        self.neutral[:, 0, 0] = 1
        weights = self.neutral.clone()
        weights[:, 1:].normal_(0, 0.1, generator=generator)
        self.weights = nn.Parameter(weights)
        self.biases = nn.Parameter(0.1 * torch.randn(FOLDS, 1 + hidden_units, generator=generator))
        self.outputs = nn.Parameter(0.1 * torch.randn(FOLDS, hidden_units, generator=generator))

    def forward(self, features: Tensor) -> Tensor:
        """[N, C, F] -> [FOLDS, N, C]"""
        rows = features.flatten(0, 1)
        hidden = ops.linear(rows, self.weights[:, 1:].flatten(0, 1), self.biases[:, 1:].flatten()).relu_()
        scores = torch.block_diag(*self.outputs) @ hidden.T + self.weights[:, 0] @ rows.T
        return scores.unflatten(1, features.shape[:2])

    def distances(self) -> Tensor:
        """[FOLDS]: the squared distance of each network from the neutral one."""
        parts = self.weights - self.neutral, self.biases, self.outputs
        return torch.cat([part.flatten(1) for part in parts], 1).square().sum(1)


class _Fit:
    def __init__(self, examples: Examples, plan: Plan) -> None:
        self.examples, self.plan = examples, plan
        self.features, self.lists, taken = map(torch.from_numpy, examples.block[1:])
        self.hits = self.lists & taken[:, None]
        self.folds = torch.from_numpy(examples.block.users % FOLDS)
        self.batch_size = int(np.clip(_CANDIDATES_PER_STEP // taken.shape[1], 1, len(taken)))

        some = slice(None, None, max(1, len(taken) // _SAMPLED_EXAMPLES))
        sample = self.features[some][self.lists[some, -1]].double()
        spread = sample.std(0, correction=0)
        self.mean, self.scale = sample.mean(0).float(), torch.where(spread > 1e-4, 1 / spread, 0).float()
        self.generator = torch.Generator().manual_seed(0)
        self.networks = _Networks(len(examples.names), plan.hidden_units, self.generator)

    def _scores(self, rows: Tensor) -> Tensor:
        return self.networks(self.features[rows].float().sub_(self.mean).mul_(self.scale))

    def train(self) -> None:
        """Minimise, for each network and on the users of the other folds,

        L = the sum over lists with n hits of -n^-1/2 sum_hits log softmax(score) + prior / 2 * |weights - neutral|^2
        """
        n_examples, n_lists = self.lists.shape[:2]
        steps = int(np.clip(_PASSES * n_examples // self.batch_size, _FEWEST_STEPS, _MOST_STEPS))
        hit_weights = self.hits.sum(2).clamp_min(1).rsqrt() / n_lists  # [N, L]
        is_seen = self.folds != torch.arange(FOLDS)[:, None]  # [FOLDS, N]
        evidence = (is_seen * (hit_weights * self.hits.sum(2)).sum(1)).sum(1)

        optimizer = torch.optim.Adam(self.networks.parameters(), _RATE, betas=(0.9, 0.99), fused=True)
        schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, steps)
        order = torch.randperm(n_examples, generator=self.generator)
        for rows in order[torch.arange(steps * self.batch_size) % n_examples].view(steps, -1):
            log_shares = self._scores(rows)[:, :, None].masked_fill(~self.lists[rows], -1e4).log_softmax(3)
            losses = -((log_shares * self.hits[rows]).sum(3) * hit_weights[rows]).sum(2)  # [FOLDS, batch]
            totals = (losses * is_seen[:, rows]).mean(1) * n_examples + _PRIOR / 2 * self.networks.distances()
            optimizer.zero_grad()
            (totals / evidence).sum().backward()
            optimizer.step()
            schedule.step()

    def _ndcg_and_recall(self, scores: Tensor, rows: Tensor) -> Tensor:
        """[2, rows], among the candidates of the judged list."""
        is_listed, hits = self.lists[rows, self.plan.judged_list], self.hits[rows, self.plan.judged_list]
        best = scores.masked_fill(~is_listed, -torch.inf).topk(min(_JUDGED_PLACES, scores.shape[1])).indices
        discounts = 1 / torch.arange(2, best.shape[1] + 2).log2()
        found, n_hits = hits.gather(1, best).float(), hits.sum(1).clamp_min(1)
        ideal = discounts.cumsum(0)[n_hits.clamp_max(len(discounts)) - 1]
        return torch.stack([found @ discounts / ideal, found.sum(1) / n_hits])

    @torch.no_grad()
    def is_worth_keeping(self) -> bool:
        """By each user's lists from the network that has not seen them, against the first stage's."""
        parts = []
        for rows in torch.arange(len(self.folds)).split(self.batch_size):
            unseen = self._scores(rows)[self.folds[rows], torch.arange(len(rows))]
            first = self.features[rows, :, 0].float()
            parts.append(self._ndcg_and_recall(unseen, rows) - self._ndcg_and_recall(first, rows))
        gains = torch.cat(parts, 1)
        (ndcg_gain, recall_gain), (ndcg_error, recall_error) = gains.mean(1), gains.std(1) / gains.shape[1] ** 0.5
        return bool(ndcg_gain > (ndcg_error if self.plan.needs_proof else 0) and recall_gain >= -recall_error)

    @torch.no_grad()
    def scorers(self) -> list[Scorer]:
        """The networks, for features as they come."""
        examples, networks = self.examples, self.networks
        weights = networks.weights * self.scale
        biases = networks.biases - weights @ self.mean
        outputs = torch.cat([torch.ones(FOLDS, 1), networks.outputs], 1)
        return [
            Scorer(
                examples.names,
                examples.sources,
                w.numpy(),
                b.numpy(),
                v.numpy(),
                examples.n_unsold,
                examples.n_unsold_taken,
            )
            for w, b, v in zip(weights, biases, outputs, strict=True)
        ]


def fit_scorers(examples: Examples, plan: Plan) -> list[Scorer]:
    """Return the scorer to serve, and then for each fold one that has seen no label of its users.

    The first is the mean of the others. All keep the first stage's order unless NDCG rises on the users that each has
    not seen, by a standard error if the plan `needs_proof`, and recall falls by a standard error at most.
    """
    users = examples.block.users
    has_enough = len(set(users % FOLDS)) > 1 and (len(users) >= _FEWEST_FOR_PROOF or not plan.needs_proof)
    if has_enough:
        fit = _Fit(examples, plan)
        with torch.enable_grad():
            fit.train()
        if fit.is_worth_keeping():
            by_fold = fit.scorers()
            return [Scorer.mean_of(by_fold), *by_fold]
    return [Scorer.neutral(examples.sources)] * (1 + FOLDS)
