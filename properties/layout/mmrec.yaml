# Defaults for a folder in MMRec's layout.
protocol: paper
