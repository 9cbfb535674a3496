# @package _global_
defaults:
  - quiet
  - jsonl
  - _self_

logger:
  jsonl:
    exclude: [system/*]
telemetry:
  tags: [lab]
  metrics:
    "*/loss": {goal: min}
