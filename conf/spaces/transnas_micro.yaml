_target_: trp_lightning.spaces.transnas.TransNASMicro
