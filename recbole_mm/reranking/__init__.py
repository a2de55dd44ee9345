"""The second stage: it draws candidates, computes their features, and scores them with a small network.

`signals` holds what training learnt of the items, `candidates` picks what to rank, `features` describes each
candidate, `scorer` is the network, and `reranker` puts these together. None of them needs torch.
"""
