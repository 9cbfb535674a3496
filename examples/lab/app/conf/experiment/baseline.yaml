# @package _global_
defaults:
  - override /optim: momentum
  - override /logger: team+memory

steps: 40
logger:
  jsonl:
    level: epoch
telemetry:
  name: ${run_name:optim,optim.lr}
  tags: [baseline]
  objective: val/loss
