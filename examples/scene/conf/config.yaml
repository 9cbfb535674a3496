defaults:
  - _self_
  - logger: scene

lr: 0.01
seed: 0
steps: 400
draw_every: 20

telemetry:
  project: scene
