defaults:
  - _self_
  - logger: console

lr: 0.1
seed: 0
epochs: 12
batch_size: 32
hidden: 64

telemetry:
  project: digits
  objective: val/accuracy  # val/loss has a goal too

hydra:
  sweep:
    subdir: ${run_name:}  # TensorBoard labels runs by their folders
