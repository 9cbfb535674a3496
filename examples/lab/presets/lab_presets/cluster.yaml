# The team's logging, and curves on the cluster's dashboards.
defaults:
  - team
  - otel
  - _self_

otel:
  include: [train/loss, val/*]
