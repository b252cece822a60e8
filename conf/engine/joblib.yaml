# Workers are processes on this machine, each with one of trainer.devices.
_target_: trp_lightning.study.engines.JoblibEngine
