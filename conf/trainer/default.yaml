# Where candidates are trained. The predictor always runs on the CPU.
accelerator: auto  # cpu, gpu, or auto: GPUs if there are any
devices: auto  # auto (see docs/workers.md), a number, or a list such as [cuda:0, cuda:2]
ddp: false  # true shares each final retraining among the devices; false gives each device one network
