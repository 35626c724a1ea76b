"""The demo: from features, through a classifier, to a rule that suits the costs of its errors."""

from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax
from sklearn.datasets import load_diabetes
from sklearn.model_selection import cross_val_predict, train_test_split

import distroc as dr
from distroc.cli.output import points
from distroc.cli.output.text import say, say_json, say_paragraphs, say_table
from distroc.decision import describe
from distroc.decision.point import record_of
from distroc.display import number, percent
from distroc.errors import InputError, shell_word
from distroc.storage.location import Location

CLASSES = ["slow", "moderate", "rapid"]
COSTS = pd.DataFrame([[0, 1, 2], [3, 0, 1], [20, 8, 0]], index=CLASSES, columns=CLASSES)
TARGET = "progression"
ABSTAINING: dict[str, Any] = {
    "abstain": "doctor",
    "metric": "coverage",
    "constraints": ["selective_accuracy >= 0.65"],
    "confidence": 0.9,
}
TITLE = "Grading diabetes' progression, at example costs (patients of Efron et al. 2004)"


def run(out: Path | None, as_json: bool, *, overwrite: bool = False) -> None:
    # On a first run most of the time goes into compiling, which a second process halves.
    with (
        TemporaryDirectory() if out is None else nullcontext(out) as place,
        ProcessPoolExecutor(1, mp_context=get_context("spawn")) as pool,
    ):
        folder = Path(place)
        folder.mkdir(parents=True, exist_ok=True)
        _write_inputs(folder, overwrite)
        sampling = pool.submit(_sample_skeleton, folder, overwrite)
        scores = _read(folder, "validation")
        test = _read(folder, "test")
        goal = {"costs": dr.read_costs(folder / "costs.csv")}
        surface = dr.roc_grid(scores, resolution=301).save(
            folder / "surface.zarr", overwrite=overwrite
        )
        point = surface.best(**goal)
        point.save(folder / "point.json", overwrite=overwrite)
        reporting = pool.submit(_write_report, folder, out, overwrite)
        if not as_json:
            _tell_of_weights(surface, point.evaluate(test))
        tuned = dr.optimize(scores, cv="auto", **goal)
        tuned.save(folder / "tuned.json", overwrite=overwrite)
        if tuned.held_out and not as_json:
            say(
                "`distroc tune` needs no surface. It calibrates the scores, and takes the action of"
            )
            say("least expected cost. Cross-validation shows what to expect of that.")
            points.show_held_out(record_of(tuned), tuned.held_out)
            say(f"On the unseen patients, that rule costs {number(tuned.evaluate(test).value)}.")
        careful = dr.optimize(scores, **ABSTAINING)
        careful.save(folder / "careful.json", overwrite=overwrite)
        if not as_json:
            _tell_of_abstention(careful.evaluate(test))
        complete = dr.vus(scores).value
        volumes = sampling.result() | {"all possible points": complete}
        report = reporting.result()
    if as_json:
        more = {
            "held_out": record_of(point.evaluate(test)).to_json(),
            "volumes": volumes,
            "tuned": record_of(tuned.evaluate(test)).to_json(),
            "careful": record_of(careful.evaluate(test)).to_json(),
            "report": str(report),
        }
        say_json(record_of(point).to_json() | more)
        return
    say()
    say("With more classes a grid grows too large. The skeleton samples the points that matter,")
    say("and the volume under a surface tells how much of the whole it holds:")
    say_table([name, f"{volume:.3f}"] for name, volume in volumes.items())
    say()
    if out is None:
        say("To keep the files and try other goals on them: distroc demo --out demo")
    else:
        say("Try another goal; the stored surface answers without counting again:")
        store = shell_word(str(out / "surface.zarr"))
        say(f'  distroc best {store} --require "recall[rapid] >= 0.9"')
    say()
    say("The report for whoever decides is one file. Open it in a browser:")
    say(f"  {report.as_uri()}")


def _read(folder: Path, name: str) -> dr.Scores:
    return dr.read_scores(folder / f"{name}.csv", target=TARGET)


def _sample_skeleton(folder: Path, overwrite: bool) -> dict[str, float]:
    scores = _read(folder, "validation")
    store = folder / "skeleton.zarr"
    skeleton = dr.roc_skeleton(scores, n_points=200, store=store, overwrite=overwrite)
    return {f"a skeleton of {skeleton.n_points:,} points": skeleton.volume().value}


def _write_report(folder: Path, out: Path | None, overwrite: bool) -> Path:
    # The report must outlive a temporary folder, and in a new one it replaces nothing.
    path = Path(out or mkdtemp(prefix="distroc-demo-")).resolve() / "report.html"
    dr.write_report(
        dr.open_surface(folder / "surface.zarr"),
        path,
        costs=dr.read_costs(folder / "costs.csv"),
        held_out=_read(folder, "test"),
        title=TITLE,
        overwrite=overwrite,
    )
    return path


def _write_inputs(folder: Path, overwrite: bool) -> None:
    features, progression = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
    grades = np.digitize(progression, np.quantile(progression, [0.5, 0.8]))
    split = train_test_split(features, grades, test_size=0.5, stratify=grades, random_state=0)
    known, new, known_grades, new_grades = split
    model = dr.ClosedFormClassifier(ridge=0.1)
    validation = cross_val_predict(model, known, known_grades, cv=10, method="decision_function")
    test = model.fit(known, known_grades).decision_function(new)

    def as_csv(truth: np.ndarray, logits: np.ndarray) -> str:
        table = pd.DataFrame(softmax(logits, axis=1), columns=CLASSES).add_prefix("p_")
        table.insert(0, TARGET, np.take(CLASSES, truth))
        return str(table.to_csv(index=False, float_format="%.6f", lineterminator="\n"))

    texts = {
        "validation.csv": as_csv(known_grades, validation),
        "test.csv": as_csv(new_grades, test),
        "features.csv": features.assign(**{TARGET: np.take(CLASSES, grades)}).to_csv(
            index=False, lineterminator="\n"
        ),
        "costs.csv": COSTS.to_csv(index_label="true", lineterminator="\n"),
    }
    contents = {folder / name: text.encode() for name, text in texts.items()}
    if not overwrite:
        _check_folder(folder, contents)
    for path, content in contents.items():
        with Location.of(path).replacing() as file:
            file.write(content)


def _check_folder(folder: Path, contents: dict[Path, bytes]) -> None:
    """Refuse a folder that is neither empty nor the demo's own, with its inputs unchanged."""
    found = {path: Location.of(path).read_bytes() for path in contents}
    if any(folder.iterdir()) and not any(found.values()):
        problem = f"{folder} holds other files"
    elif any(found[path] not in (None, content) for path, content in contents.items()):
        problem = f"{folder} holds other files under the demo's names"
    else:
        return
    raise InputError(f"{problem}. Give --out a new or empty folder, or add --overwrite.")


def _tell_of_weights(surface: dr.Surface, held_out: dr.OperatingPoint) -> None:
    record = record_of(held_out)
    tuned = record.outcome
    argmax = record.argmax
    assert argmax is not None
    say("A closed-form AUC classifier grades diabetes' progression: slow, moderate or rapid.")
    say("The patients are real (Efron et al. 2004); the grades and the costs are our example.")
    say()
    say_paragraphs(describe.describe_goal(record.goal))
    say()
    say(f"On half of the patients, distroc counted the confusion matrices of {surface.n_points:,}")
    say("class weightings, and chose the best.")
    say_paragraphs(describe.describe_rule(record.rule))
    say()
    say(f"On the other {tuned.counts.sum()}, whom neither the model nor the search has seen:")
    say()
    say_paragraphs(describe.describe_results(record))
    say()
    say(
        f"The same model now finds {tuned.counts[-1, -1]} of {tuned.counts[-1].sum()} rapid cases "
        f"instead of {argmax.counts[-1, -1]}, and a patient's"
    )
    say(f"mean cost goes from {number(argmax.value)} to {number(tuned.value)}.")
    say()


def _tell_of_abstention(held_out: dr.OperatingPoint) -> None:
    counts = held_out.counts
    say()
    say("A rule may also send doubtful patients to a doctor, and decide as many others as it can.")
    say_paragraphs(describe.describe_certificate(record_of(held_out)))
    say(
        f"Of the unseen patients it decides {percent(held_out.value, 0)}, and is right about "
        f"{percent(counts.trace() / counts[:, :-1].sum(), 0)} of those."
    )
