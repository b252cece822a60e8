# NAS-Bench-Suite-Zero's scores: its pilot run, or the released file at metric.path.
source: suite_zero
