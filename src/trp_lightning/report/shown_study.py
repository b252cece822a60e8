"""The public ``Study``: the core's, which can also show itself. Drawing is imported when it is first used."""

from pathlib import Path

import pandas as pd

from trp_lightning.errors import InputError
from trp_lightning.report import effects, figures
from trp_lightning.report.record import record_of
from trp_lightning.study import study as core
from trp_lightning.study.saving import settings_of

SHOWN_SETTINGS = "direction limits measure goal evaluations budget steps seed model max_params max_flops"


class Study(core.Study):
    __doc__ = core.Study.__doc__

    def importances(self) -> pd.Series:
        """By choice, largest first: its share of the variance of the predicted main effects. They sum to 1.

        In a built-in space the choices are its edges.

        Raises:
            InputError: with fewer than two different results.
        """
        if not self.finetuning.observations.informative:
            raise InputError("Importances take at least two different results.")
        return effects.importances(effects.effects(self))

    def to_html(self, path: str | Path) -> None:
        """Write the report that a run of the command line has: one file, which opens offline.

        Raises:
            InputError: if ``path`` is a folder or does not end in ``.html``.
        """
        from trp_lightning.report.run_page import write_report

        if (path := Path(path).expanduser()).is_dir() or path.suffix.lower() not in (".html", ".htm"):
            raise InputError(f"A report is a file such as report.html, and not {path}.")
        last, settings = figures.progress(self, None), settings_of(self)["study"]
        config = {name: settings[name] for name in SHOWN_SETTINGS.split() if settings[name] not in (None, {})}
        path.parent.mkdir(parents=True, exist_ok=True)
        write_report(record_of(self, config, last, figures.curve_table(self, [last])), path)

    def __repr__(self) -> str:
        """It fits no model."""
        states = pd.Series([trial.state for trial in self.history.trials], dtype=object).value_counts()
        aims = " and ".join(f"{way} {name}" for name, way in self.objectives.directions.items())
        limits = f", with {self.objectives.describe_limits()}" if self.objectives.limits else ""
        lines = [f"Study of {self.space.name}: {aims}{limits}"]
        lines.append(
            "  Trials   " + (", ".join(f"{count} {state}" for state, count in states.items()) or "none")
        )
        for arch, results in self.surrogate.within(self.history).head(1).iterrows():
            lines.append(f"  Best     {arch} ({', '.join(f'{name} {x:.6g}' for name, x in results.items())})")
        return "\n".join(lines + [f"  Storage  {self.log.name}"] * bool(self.storage))

    def _repr_html_(self) -> str:
        from trp_lightning.report.run_page import notebook_view

        return notebook_view(self)
