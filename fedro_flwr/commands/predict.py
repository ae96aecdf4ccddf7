"""The command line of `python -m fedro_flwr.predict`."""

import sys
from collections.abc import Sequence
from pathlib import Path

from fedro_flwr.commands.exits import exit_status
from fedro_flwr.errors import UsageError
from fedro_flwr.lab import display
from fedro_flwr.settings import Command
from fedro_flwr.settings.keys import read
from fedro_flwr.simulation.process import loading, set_switches
from fedro_flwr.store.reading import open_run

USAGE = "usage: python -m fedro_flwr.predict RUN FILE [model=PATH] [data.KEY=VALUE ...]"
ABOUT = """\
Prints a CSV with the prediction of the model in the folder RUN for each row of FILE, and for a
classifier each class's probability. FILE is like the data that the model was trained on: a table,
an .npz file with x, an image, or a folder of images. Keys such as data.missing settle what is in
doubt about a table.

A stored run never chooses code to run. If its model is your own, name it again as model=PATH, or
add allow_code=true if you trust the folder."""
_OF_THE_MODEL = "model=", "allow_code="


def main(words: Sequence[str]) -> int:
    if {"-h", "--help"} & set(words):
        return exit_status(lambda: print(USAGE, ABOUT, sep="\n\n"))
    return exit_status(lambda: _predict(words))


def _predict(words: Sequence[str]) -> None:
    chosen = dict(word.split("=", 1) for word in words if word.startswith(_OF_THE_MODEL))
    words = [word for word in words if not word.startswith(_OF_THE_MODEL)]
    model, allowed = chosen.pop("model", None), read(Command, chosen).allow_code
    keys = [word for word in words if word.startswith("data.") and "=" in word]
    paths = [Path(word).expanduser() for word in words if word not in keys]
    if len(paths) != 2:
        raise UsageError(f"give a run's folder and a file; {USAGE}")
    run, file = open_run(paths[0]), paths[1]
    if not file.exists():
        raise UsageError(f"{file} does not exist")
    set_switches()
    with loading():
        import pandas as pd

        from fedro_flwr.data.images.inputs import image_files
        from fedro_flwr.reporting.results import inert, to_csv
        from fedro_flwr.simulation.predictor import Predictor, model_part

    predictor, notes = Predictor(run, model_part(run, model, allowed)), list[str]()
    outputs = predictor.outputs(file, keys, notes)
    answers = predictor.answers(outputs).reshape(len(outputs), -1)
    names = [f"prediction_{k}" for k in range(answers.shape[1])]
    table = pd.DataFrame(answers, columns=names if len(names) > 1 else ["prediction"])
    if predictor.preparation.label.classes and outputs.ndim == 2:
        table = table.join(predictor.probabilities(outputs).round(6).add_prefix("probability_"))
    if file.is_dir():
        table["file"] = [each.relative_to(file).as_posix() for each in image_files(file)]
    if any(inert(label) != label for label in predictor.preparation.label.classes):
        notes.append("A label that a spreadsheet would take for a formula has an apostrophe added.")
    for note in notes:
        display.warn(note)
    sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
    sys.stdout.write(to_csv(table))
