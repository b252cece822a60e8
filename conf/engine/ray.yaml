# Workers are tasks on the Ray cluster at RAY_ADDRESS. Add the options of ray.remote, as in +engine.num_cpus=8.
_target_: trp_lightning.study.engines.RayEngine
