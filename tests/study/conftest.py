import pytest

from trp_lightning import ChoiceSpace, Study

SPACE = ChoiceSpace({"depth": [1, 2, 3, 4, 5], "width": [8, 16, 32, 64], "act": ["relu", "gelu", "tanh"]})


class Task:
    """A training function that notes its calls. ``faults`` are by call number or architecture."""

    space = SPACE

    def __init__(self):
        self.calls, self.faults = [], {}

    def value(self, arch):
        config = SPACE.parse(arch)
        return (
            75
            + 2 * config["depth"]
            + config["width"] / 9
            + {"relu": 0.3, "gelu": 0.6, "tanh": 0}[config["act"]]
        )

    def __call__(self, arch):
        self.calls.append(arch)
        if error := self.faults.get(len(self.calls), self.faults.get(arch)):
            raise error
        return self.value(arch)

    def study(self, **arguments):
        defaults = {"space": SPACE, "direction": "maximize", "goal": "search"}
        if arguments.get("goal") != "rank":
            defaults["evaluations"] = 12
        return Study(**defaults | arguments)


@pytest.fixture
def task(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Task()
