# What every command shares: Hydra writes no files, and leaves logging alone.
defaults:
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none
  - _self_

hydra:
  output_subdir: null
  run:
    dir: .
  sweep:
    dir: ${oc.select:run_dir,runs/evaluations}
    subdir: .
