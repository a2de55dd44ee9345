"""A softmax over all items of a domain, estimated from a few that neighbouring rows of a batch share."""

import torch
import torch.nn.functional as F
from torch import Tensor

from recbole_mm import ops

GROUP = 128  # rows that share their negatives

_MIN_HALVED_ENTRIES = 1 << 19


class SampledSoftmax:
    """Of `count` negatives, a `popular_share` is drawn by popularity, and the scores are corrected for that.

    `taken` has the item of each training row, and `domains` the domain of each item. A row of a domain with n rows
    weighs n^-balance.
    """

    def __init__(
        self,
        taken: Tensor,
        domains: Tensor,
        count: int,
        popular_share: float,
        balance: float,
        draws_untrained: bool,
        may_halve: bool,
    ) -> None:
        self.domains, self.count, self.n_popular, self.may_halve = domains, count, int(popular_share * count), may_halve
        pool = torch.arange(1, len(domains), device=taken.device) if draws_untrained else taken.unique()
        n_rows = domains[taken].bincount()  # of each domain
        self.pools = [pool[domains[pool] == domain] for domain in range(len(n_rows))]
        self.taken = [taken[domains[taken] == domain] for domain in range(len(n_rows))] if popular_share else self.pools

        items_per_row = domains[pool].bincount() / n_rows
        popularity = taken.bincount(minlength=len(domains)) * items_per_row[domains]  # 1 on average
        self.log_odds = (1 + self.n_popular / count * (popularity - 1)).log()  # of being drawn, against uniform draws
        weights = n_rows.float() ** -balance
        self.weights = weights * n_rows.sum() / (weights * n_rows).sum()

    def draw(self, n_rows: int) -> Tensor:
        """[groups, domains x count]. Items are dealt out in turn, so that each is drawn about equally often."""
        n_groups, device, parts = -(-n_rows // GROUP), self.domains.device, []
        turns = torch.arange(n_groups * (self.count - self.n_popular), device=device).view(n_groups, -1)
        for pool, taken in zip(self.pools, self.taken, strict=True):
            parts.append(pool[torch.randperm(len(pool), device=device)][turns % len(pool)])
            parts.append(taken[torch.randint(len(taken), (n_groups, self.n_popular), device=device)])
        return torch.cat(parts, 1)

    def loss(self, queries: Tensor, vectors: Tensor, items: Tensor, negatives: Tensor) -> Tensor:
        """`vectors` are those of the rows' `items`, and then those of the `negatives`."""
        positives, others = vectors.split([len(items), negatives.numel()])
        groups = ops.halved(queries, queries.device, _MIN_HALVED_ENTRIES) if self.may_halve else queries
        groups = F.pad(groups, (0, 0, 0, -len(items) % GROUP)).view(len(negatives), GROUP, -1)

        # As [groups, negatives, rows], no gradient needs a transposed copy of the float32 vectors.
        scores = others.to(groups.dtype).view(*negatives.shape, -1) @ groups.mT
        scores = scores.sub_(self.log_odds[negatives][..., None].to(groups.dtype))
        scores = scores.unflatten(1, (-1, self.count))  # [groups, domains, count, rows]
        peaks = scores.detach().amax(2, keepdim=True)
        log_sums = (scores - peaks).exp_().sum(2).to(queries.dtype).log() + peaks[:, :, 0]

        domains = self.domains[items]
        of_each_domain = log_sums.mT.flatten(0, 1)[: len(items)]
        rivals = of_each_domain.gather(1, domains[:, None])[:, 0]
        return (self.weights[domains] * F.softplus(rivals - ops.dot(queries, positives))).mean()
