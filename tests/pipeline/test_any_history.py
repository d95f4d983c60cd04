"""After any edits, single stages, kills and checkouts, the result is a clean run's or a refusal."""

import contextlib
import random
import shutil
from pathlib import Path

import pytest
from dvc.exceptions import DvcException
from helpers import pixels, save_image
from projects import change, dvc_in_this_process, narrowgauge, repro, save_model, summary

from narrowgauge.commands.git import git
from narrowgauge.pipeline.table import steps

STAGES = [stage.address(item) for stage, item in steps()]
STEPS = 14


class Killed(BaseException):
    pass


class History:
    """Things that a user or a crash may do. Each edit has two values, so many come back."""

    def __init__(self, project, draws):
        self.project = project
        self.draws = draws
        self.labels = Path("../data/evaluation.txt").read_text()

    def dvc(self, action):
        """What DVC or a stage refuses changes nothing that follows."""
        refusals = contextlib.suppress(SystemExit, DvcException, Killed)
        with refusals, dvc_in_this_process(self.project) as repository:
            action(repository)

    def edit_labels(self):
        text = self.labels.replace(",0", self.draws.choice([",0", ",1"]))
        Path("../data/evaluation.txt").write_text(text)

    def edit_an_image(self):
        save_image(Path("../data/calibration0.png"), pixels(9, 9, 3, seed=self.draws.randrange(2)))

    def edit_the_model(self):
        save_model(self.project.parent, seed=self.draws.randrange(2))

    def edit_a_setting(self):
        change(self.project, use={"calibration": self.draws.choice(["mse", "max"])})

    def write_over_an_output(self):
        patterns = ("onnx/*.onnx", "batches/*/batch0.batch", "predictions/*.npz")
        found = sorted(Path("artifacts").glob(self.draws.choice(patterns)))
        if len(found) > 1:
            source, target = self.draws.sample(found, 2)
            content, mode = source.read_bytes(), target.stat().st_mode
            target.chmod(0o644)
            target.write_bytes(content)
            target.chmod(mode)

    def run_one_stage(self):
        stage = self.draws.choice(STAGES)
        self.dvc(lambda repository: repository.reproduce([stage], single_item=True, force=True))

    def run_up_to_a_stage(self):
        self.dvc(lambda repository: repository.reproduce([self.draws.choice(STAGES)]))

    def run_and_be_killed(self):
        """Just after some file has been put in its place."""
        left = [self.draws.randrange(80)]
        replace = Path.replace

        def dying(path, target):
            replace(path, target)
            left[0] -= 1
            if left[0] < 0:
                raise Killed

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(Path, "replace", dying)
            self.dvc(lambda repository: repository.reproduce(["dvc.yaml"]))

    def run_and_commit(self):
        self.dvc(lambda repository: repository.reproduce(["dvc.yaml"]))
        git("add", "--all")
        git("commit", "--allow-empty", "--message", "Run")

    def check_out(self):
        revision = self.draws.choice(git("rev-list", "HEAD").split()[:-1])
        git("checkout", revision, "--", self.draws.choice([".", "params.yaml"]))
        if self.draws.random() < 0.5:
            self.dvc(lambda repository: repository.checkout(force=True))

    def decode_an_edit_that_is_then_undone(self):
        """Chance seldom puts these steps in a row, so every history ends with them."""
        listing = Path("../data/evaluation.txt")
        text = listing.read_text()
        self.dvc(lambda repository: repository.reproduce(["dvc.yaml"]))
        listing.write_text(text.replace(",2", ",3"))
        only = {"single_item": True, "force": True}
        self.dvc(lambda repository: repository.reproduce(["decode@evaluation"], **only))
        listing.write_text(text)

    def take_on_trust(self):
        self.dvc(lambda repository: repository.commit(None, force=True))


ACTIONS = [name for name in vars(History) if not name.startswith(("_", "dvc", "decode"))]


def clean_summary(project, folder, known):
    """From a copy with nothing but the inputs and the settings."""
    inputs = (
        "../data/evaluation.txt",
        "../data/calibration0.png",
        "../weights.data",
        "params.yaml",
    )
    key = tuple(Path(name).read_bytes() for name in inputs)
    if key not in known:
        made = ("artifacts", "cache", "tmp", "metrics", "report", "dvc.lock", ".narrowgauge")
        copy = folder / f"clean{len(known)}"
        shutil.copytree(project.parent, copy, ignore=shutil.ignore_patterns(*made))
        repro(copy / "project")
        known[key] = summary(copy / "project")
    return known[key]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_any_history(project, tmp_path, seed):
    draws = random.Random(seed)
    history = History(project, draws)
    known = {}
    done = []
    for _ in range(STEPS):
        done.append(draws.choice(ACTIONS))
        getattr(history, done[-1])()
        if "No verdict" not in narrowgauge("compare", "--no-baseline", status=None):
            assert summary(project) == clean_summary(project, tmp_path, known), done

    history.decode_an_edit_that_is_then_undone()
    # The remedies that the refusals give must lead to a clean run's result.
    for force in (False, False, True):
        history.dvc(lambda repository, force=force: repository.reproduce(["dvc.yaml"], force=force))
        if "No verdict" not in narrowgauge("compare", "--no-baseline", status=None):
            assert not force or "take_on_trust" in done, done
            break
    assert summary(project) == clean_summary(project, tmp_path, known), done
