"""How many large networks the default scoring reaches on a GPU, and whether the scores are the CPU's."""

import os
import time
from pathlib import Path
from unittest.mock import patch

import pandas as pd
import torch

from experiments.scoring import SPACES
from trp_lightning.zero_shot.tables import compute_data_free

COMPARED_COUNT = 12


def measure_scoring(images: Path, work_directory: Path, is_quick: bool) -> pd.DataFrame:
    rows = {}
    with patch.dict(os.environ, TRP_CACHE_DIR=str(work_directory)):
        for name in ["mlp"] if is_quick else ["gpt"]:
            start_time = time.perf_counter()
            scores = compute_data_free(SPACES[name], 8 if is_quick else None)
            seconds = time.perf_counter() - start_time
            with patch.object(torch.cuda, "is_available", lambda: False):
                cpu_scores = compute_data_free(SPACES[name], archs=list(scores.index[:COMPARED_COUNT]))
            correlations = cpu_scores.corrwith(scores, method="spearman").dropna()
            rows[name] = {
                "networks": len(scores),
                "seconds": round(seconds),
                "median Spearman with the CPU": round(correlations.median(), 3),
                "least": f"{correlations.min():.3f} ({correlations.idxmin()})",
            }
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("space")
