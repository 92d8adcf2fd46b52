# What every run shares. The experiment's own file, in experiment/, brings the rest.
defaults:
  - _self_
  - experiment: tilt_mlp
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

seed: 0
out: runs/${now:%Y-%m-%d_%H-%M-%S}

# Hydra itself writes nothing to `out`, so a run that fails leaves no trace there.
hydra:
  output_subdir: null
  run:
    dir: .
  sweep:
    dir: ${out}/.sweep-${now:%Y%m%d-%H%M%S-%f}
  job:
    name: jaxtilt
    chdir: false
  callbacks:
    sweep:
      _target_: jaxtilt.cli.launch.Sweep
