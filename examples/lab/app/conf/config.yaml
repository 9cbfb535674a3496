defaults:
  - schema
  - optim: sgd
  - logger: team
  - _self_
