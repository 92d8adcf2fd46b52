# @package _global_
# Finished runs and sweeps in one table and one set of figures
#   jaxtilt experiment=compare runs=[runs/a,runs/b]    (a few seconds)
experiment: compare
runs: [] # folders, or patterns such as runs/k*
