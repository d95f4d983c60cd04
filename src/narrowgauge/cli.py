"""The `narrowgauge` command. Each subcommand imports what it needs, so that `--help` is quick."""

import json
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer.core import TyperGroup

from narrowgauge.common.console import reporting
from narrowgauge.common.files import typed_path
from narrowgauge.common.setting_types import DEFAULT_TUNED_FOR, TunedFor


class _Reporting(TyperGroup):
    """The parsing is inside too, since a usage error quotes what was typed."""

    def main(self, args: Sequence[str] | None = None, *others: Any, **options: Any) -> Any:
        with reporting(sys.argv[1:] if args is None else list(args)):
            return super().main(args, *others, **options)


app = typer.Typer(
    cls=_Reporting,
    help="From images and a vision model to INT8 TensorRT engines and their accuracy.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _path_argument(name: str) -> Any:
    return typer.Argument(metavar=name, parser=typed_path)


def _path_option(name: str, text: str) -> Any:
    return typer.Option(metavar=name, parser=typed_path, help=text)


def _settings(example: str) -> Any:
    return typer.Argument(metavar="[KEY=VALUE]...", help=f"Such as {example}")


_FORMAT = typer.Option("--format", case_sensitive=False)


@app.command()
def quantize(
    model: Annotated[str, typer.Argument(metavar="MODEL.onnx")],
    images: Annotated[
        str, typer.Argument(metavar="IMAGES", help="A folder, list, archive, video or data.yaml.")
    ],
    output: Annotated[Path, _path_option("FILE", "The graph to write.")],
    settings: Annotated[list[str] | None, _settings("preprocess=imagenet")] = None,
    force: Annotated[
        bool, typer.Option("--force", help="Replace a FILE that narrowgauge did not write.")
    ] = False,
) -> None:
    """Make an INT8 graph and measure its error, with no project."""
    from narrowgauge.commands.quantize import quantize_file

    print(quantize_file(model, images, output, settings or [], force=force))


@app.command()
def init(
    folder: Annotated[Path, _path_argument("DIR")],
    settings: Annotated[list[str] | None, _settings("model=onnx model.path=m.onnx")] = None,
) -> None:
    """Make a git and DVC project, ready for `dvc repro`."""
    from narrowgauge.commands.init import init_project

    committed = init_project(folder, settings or [])
    print(f"Made {folder}{'' if committed else '; commit its new files when you are ready'}.")
    print(f"Next: cd {shlex.quote(str(folder))} && dvc repro")


@app.command()
def upgrade(
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show the changes, and make none.")
    ] = False,
) -> None:
    """Bring the project in this folder up to this release, and keep your edits."""
    from narrowgauge.commands.upgrade import upgrade_project

    upgrade_project(dry_run=dry_run)


@app.command()
def sweep(
    settings: Annotated[
        list[str],
        typer.Argument(
            metavar="KEY=A,B...", help="Such as calibration=max,mse or 'key=range(1,4)'"
        ),
    ],
    rank_by: Annotated[
        str | None,
        typer.Option(metavar="METRIC", help="Such as top1 or kl. By default, the task's main one."),
    ] = None,
    executor: Annotated[
        Literal["here", "local", "slurm"],
        typer.Option(help="local and slurm run submitit's jobs, through a DVC remote."),
    ] = "here",
    jobs: Annotated[
        int | None, typer.Option(min=1, help="The most jobs at once: 2 local, or 16 on Slurm.")
    ] = None,
    slurm: Annotated[
        list[str] | None, typer.Option(metavar="KEY=VALUE", help="An option of sbatch.")
    ] = None,
) -> None:
    """Run each combination of settings as a DVC experiment, and rank them."""
    if (slurm and executor != "slurm") or (jobs and executor == "here"):
        raise typer.BadParameter("--slurm needs --executor slurm, and --jobs local or slurm.")
    from narrowgauge.commands.sweep.command import sweep as run_sweep
    from narrowgauge.commands.sweep.executors import Executor
    from narrowgauge.configuration.overrides import split_override

    sbatch = dict(map(split_override, slurm or []))
    chosen = Executor(executor, jobs or (16 if executor == "slurm" else 2), sbatch)
    raise typer.Exit(0 if run_sweep(settings, chosen, rank_by) else 1)


@app.command()
def tune(
    builds: Annotated[
        int | None,
        typer.Option(
            min=2, metavar="N", help="The most candidates: 12 on a device, or 6 by estimate."
        ),
    ] = None,
) -> None:
    """Find the fastest graph within the limits under `compare`, and write tuned.yaml."""
    from narrowgauge.commands.tune import tune as run_tune

    print(run_tune(builds))


@app.command()
def compare(
    revision: Annotated[
        str, typer.Argument(metavar="[REV]", help="A git revision, or a DVC experiment.")
    ] = "HEAD",
    no_baseline: Annotated[
        bool, typer.Option("--no-baseline", help="Judge against FP32 alone.")
    ] = False,
    kind: Annotated[Literal["terminal", "markdown", "json"], _FORMAT] = "terminal",
) -> None:
    """Judge the workspace against a revision, and each precision against FP32.

    The exit status is 0 for a pass, 1 for a regression, and 2 if it could not compare.
    """
    from narrowgauge.commands.compare import compare as judge
    from narrowgauge.report import text

    judgement, changes = judge(None if no_baseline else revision)
    render = {"terminal": text.as_terminal, "markdown": text.as_markdown, "json": text.as_json}
    print(render[kind](judgement, changes))
    raise typer.Exit(judgement.exit_status)


@app.command()
def inspect(
    file: Annotated[Path, _path_argument("FILE")],
    save: Annotated[
        Path | None, _path_option("DIR", "Write samples here, with the normalisation undone.")
    ] = None,
    count: Annotated[int, typer.Option(min=1, help="How many samples to write.")] = 16,
    kind: Annotated[Literal["png", "bmp", "tga"], _FORMAT] = "png",
    cfg: Annotated[Path | None, _path_option("FILE", "The cfg of a .weights or .wts file.")] = None,
    force: Annotated[
        bool, typer.Option("--force", help="Replace other pictures of the same names in DIR.")
    ] = False,
) -> None:
    """Describe a video, or a .batch, IDX, CIFAR, ONNX, Darknet, .wts or calibration cache file."""
    from narrowgauge.commands.inspection import inspect_file

    print(inspect_file(file, save, count, kind, cfg, force))


@app.command()
def lint(
    model: Annotated[Path, _path_argument("MODEL.onnx")],
    tuned_for: Annotated[
        TunedFor, typer.Option(help="The runtime that will build the graph.")
    ] = DEFAULT_TUNED_FOR,
    kind: Annotated[Literal["terminal", "json"], _FORMAT] = "terminal",
    batch: Annotated[int, typer.Option(min=1, help="For a dynamic first dimension.")] = 8,
    size: Annotated[int, typer.Option(min=1, help="For other dynamic dimensions.")] = 224,
    stand_in: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="What computes a plugin.")
    ] = None,
) -> None:
    """Say what keeps a Q/DQ graph from being fast, with no GPU and no TensorRT.

    The exit status is 0 with no finding, 1 with some, and 2 if it could not judge.
    """
    from narrowgauge.commands.lint import lint_file

    status = lint_file(
        model, tuned_for, batch, size, as_json=kind == "json", stand_ins=stand_in or ()
    )
    raise typer.Exit(status)


@app.command()
def export(
    folder: Annotated[Path, _path_argument("DIR")],
    tensorrt: Annotated[
        str,
        typer.Option(metavar="VERSION", help="The target's: 8.5, 8.6, 10 or 11, or as in 10.3.0."),
    ] = "10",
    precision: Annotated[
        Literal["fp32", "fp16", "int8", "fp8"] | None,
        typer.Option(
            case_sensitive=False, help="What DeepStream and Triton get. By default, int8."
        ),
    ] = None,
    with_evaluation: Annotated[
        bool, typer.Option("--with-evaluation", help="Also pack the evaluation inputs.")
    ] = False,
    force: Annotated[
        bool, typer.Option("--force", help="Export a graph that failed the gate.")
    ] = False,
) -> None:
    """Write what a target needs to build, check and time engines, and for DeepStream and Triton."""
    from narrowgauge.commands.export import export as export_to

    export_to(folder, tensorrt, precision, with_evaluation=with_evaluation, force=force)
    print(f"Wrote {folder}. Its README.md says how to build on the target.")


@app.command()
def attach(file: Annotated[Path, _path_argument("FILE")]) -> None:
    """Add the measurements that check.py --save wrote on a device to this project."""
    from narrowgauge.commands.attach import attach as attach_file

    print(attach_file(file))


@app.command()
def score(
    engine: Annotated[Path, _path_argument("ENGINE")],
    output: Annotated[
        str | None, typer.Option(metavar="NAME", help="The engine's output with the scores.")
    ] = None,
) -> None:
    """Score an engine of your own on this project's evaluation set, and print JSON."""
    from narrowgauge.commands.score import score_engine

    print(json.dumps(score_engine(engine, output), indent=2))


@app.command()
def diagnose(
    precision: Annotated[
        Literal["fp32", "fp16", "int8", "fp8"] | None,
        typer.Argument(
            metavar="[PRECISION]", case_sensitive=False, help="By default, all of the project's."
        ),
    ] = None,
) -> None:
    """Find where an engine parts from its graph, and write a remedy into tuned.yaml.

    The exit status is 1 if a fault is left.
    """
    from narrowgauge.commands.diagnose import diagnose_project

    raise typer.Exit(0 if diagnose_project(precision) else 1)


@app.command()
def doctor(
    settings: Annotated[list[str] | None, _settings("device=ssh device.host=orin")] = None,
) -> None:
    """Show what is installed and what backend=auto would choose, and try an engine on a GPU."""
    from narrowgauge.commands.doctor import findings

    for name, finding in findings(settings or []):
        print(f"{name:<14}{finding}")
