defaults:
  - console
  - rerun
  - _self_

console:
  exclude: [scene, scene/*, system/*]  # only Rerun can show the geometry
