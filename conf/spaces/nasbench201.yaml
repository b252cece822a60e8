_target_: trp_lightning.spaces.cell.NASBench201
