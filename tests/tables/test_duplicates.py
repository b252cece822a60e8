import pandas as pd
import pytest

from trp_lightning import InputError

RUN_IDS = ["abc1", "abc2", "abc3"]
WIDTHS = [8, 8, 16]


def create_export(tool, values, epochs, states):
    columns = {
        "wandb": {"Name": "run", "ID": RUN_IDS, "State": states, "width": WIDTHS, "epoch": epochs},
        "wandb_without_id": {"Name": RUN_IDS, "State": states, "Created": "2026-03-01", "width": WIDTHS},
        "mlflow": {"run_id": RUN_IDS, "status": states, "params.width": WIDTHS, "metrics.epoch": epochs},
        "optuna": {"number": [0, 1, 2], "state": states, "params_width": WIDTHS, "datetime_start": "2026"},
        "ray": {
            "trial_id": RUN_IDS,
            "config/width": WIDTHS,
            "training_iteration": epochs,
            "done": [state == "finished" for state in states],
        },
    }
    return pd.DataFrame(columns[tool]).assign(value=values)


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("tool", ["wandb", "wandb_without_id", "mlflow", "optuna", "ray"])
def test_concatenated_exports_count_each_run_once(create_study, tool, order):
    early = create_export(tool, [90, 50, 55], [20, 4, 3], ["finished", "running", "running"])
    final = create_export(tool, [90, 80, 70], 20, ["finished"] * 3)
    study = create_study()
    assert study.read(pd.concat([early, final][::order])) == 3
    assert study.results.to_dict() == {"width=8": 85, "width=16": 70}
    assert study.read(final) == 0


@pytest.mark.parametrize("tool", ["wandb", "mlflow"])
def test_different_final_values_of_one_run_are_refused(create_study, tool):
    exports = [create_export(tool, [90, 80, value], 20, ["finished"] * 3) for value in (70, 75)]
    with pytest.raises(InputError, match=r"rows 4, 7 have one run ID.*step_column=None"):
        create_study().read(pd.concat(exports))


@pytest.mark.parametrize("early_path", ["early.csv", "final.csv"])
@pytest.mark.parametrize("early_state", ["running", "finished", "failed"])
@pytest.mark.parametrize("tool", ["wandb", "mlflow"])
def test_earlier_export_does_not_replace_finished_run(create_study, tool, early_state, early_path):
    create_export(tool, [90, 80, 70], 20, ["finished"] * 3).to_csv("final.csv")
    create_study(storage="study").read("final.csv")
    create_export(tool, [90, 80, 55], [20, 20, 3], ["finished", "finished", early_state]).to_csv(early_path)
    study = create_study(storage="study")
    assert study.read(early_path) == 0
    assert study.results.to_dict() == {"width=8": 85, "width=16": 70}


def test_step_of_imported_summary_does_not_change_cost_of_later_trial(create_study):
    study = create_study(steps=10)
    study.read(create_export("wandb", [90, 80, 70], 20, ["finished"] * 3))
    (arch,) = study.ask()
    study.report(arch, 60, step=5)
    study.tell(arch, 60)
    assert study.history.trials[-1].cost == 1


@pytest.mark.parametrize("epoch", [20, 30])
def test_export_at_same_or_later_step_replaces_result(create_study, epoch):
    study = create_study()
    study.read(create_export("wandb", [90, 80, 70], 20, ["finished"] * 3))
    study.read(create_export("wandb", [90, 80, 75], [20, 20, epoch], ["finished"] * 3))
    assert study.results.to_dict() == {"width=8": 85, "width=16": 75}
