seed: 0
lr: 0.1
noise: ${uniform:0,1}
ending: return
workers: 0
out: ???
hydra:
  sweep:
    dir: sweep
