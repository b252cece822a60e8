"""Which trained weights a study keeps, and ``winner.ckpt``."""

import logging
import shutil

from trp_lightning.files import replacing
from trp_lightning.study.study import Study

WEIGHTS, WINNER = "weights.ckpt", "winner.ckpt"

log = logging.getLogger(__name__)


def delete_outdone(study: Study) -> None:
    """Only by one that has weights too.

    Limited results count as objectives here, so that the best under any other limit is kept as well.
    """
    trained = study.surrogate.trained(study.history).dropna()
    trained = trained.loc[[arch for arch in trained.index if (study.log.folder_of(arch) / WEIGHTS).exists()]]
    kept = {*trained.index[study.objectives.is_on_front(trained, study.objectives.names)]}
    for arch in {*trained.index} - kept - {*study.objectives.front(trained).index}:
        (study.log.folder_of(arch) / WEIGHTS).unlink(missing_ok=True)


def crown_winner(study: Study) -> None:
    """Let ``winner.ckpt`` hold the best one's weights, or else not exist."""
    best = next(iter(study.surrogate.within(study.history).index), "")
    source = study.log.folder_of(best) / WEIGHTS
    winner = source.parents[2] / WINNER
    name = winner.with_name(f".{WINNER}.arch")
    if winner.exists() and name.exists() and name.read_text("utf-8") == best:
        return
    name.unlink(missing_ok=True)
    if best and source.exists():
        with replacing(winner) as new:
            shutil.copyfile(source, new)
        name.write_text(best, "utf-8")
    elif winner.exists():
        winner.unlink()
        log.warning(
            "The best has no weights, so %s is removed. Its own stay in %s.", winner, source.parents[1]
        )
