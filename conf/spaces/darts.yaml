_target_: trp_lightning.spaces.darts.DARTS
