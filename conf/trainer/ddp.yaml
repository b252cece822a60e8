defaults:
  - default

ddp: true
