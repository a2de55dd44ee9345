# Defaults for a folder in LightGCN's layout.
protocol: paper
