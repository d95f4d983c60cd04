"""The `narrowgauge` command. Each subcommand imports what it needs, so that `--help` is quick."""

import json
import shlex
from enum import Enum
from pathlib import Path
from typing import Annotated

import typer

from narrowgauge.console import reporting

app = typer.Typer(
    help="From images and a vision model to INT8 TensorRT engines and their accuracy.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


class PictureFormat(Enum):
    PNG = "png"
    BMP = "bmp"
    TGA = "tga"


@app.command()
def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR")],
    settings: Annotated[
        list[str] | None,
        typer.Argument(metavar="[KEY=VALUE]...", help="Such as model=onnx model.path=m.onnx"),
    ] = None,
) -> None:
    """Make a git and DVC project, ready for `dvc repro`."""
    from narrowgauge.project.init import init_project

    with reporting():
        committed = init_project(folder, settings or [])
    print(f"Made {folder}{'' if committed else '; commit its new files when you are ready'}.")
    print(f"Next: cd {shlex.quote(str(folder))} && dvc repro")


@app.command()
def inspect(
    file: Annotated[Path, typer.Argument(metavar="FILE")],
    save: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Write samples here, with the normalisation undone."),
    ] = None,
    count: Annotated[int, typer.Option(min=1, help="How many samples to write.")] = 16,
    kind: Annotated[
        PictureFormat, typer.Option("--format", case_sensitive=False, help="The pictures' format.")
    ] = PictureFormat.PNG,
    cfg: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The cfg of a .weights or .wts file.")
    ] = None,
) -> None:
    """Describe a .batch, IDX, CIFAR, ONNX, Darknet, .wts or calibration cache file."""
    from narrowgauge.project.inspection import inspect_file

    with reporting():
        print(inspect_file(file, save, count, kind.value, cfg))


@app.command()
def export(folder: Annotated[Path, typer.Argument(metavar="DIR")]) -> None:
    """Write the graphs, cache, labels, recipe and build commands that a target needs."""
    from narrowgauge.project.export import export as export_to

    with reporting():
        export_to(folder)
    print(f"Wrote {folder}. Its README.md says how to build on the target.")


@app.command()
def score(
    engine: Annotated[Path, typer.Argument(metavar="ENGINE")],
    output: Annotated[
        str | None, typer.Option(metavar="NAME", help="The engine's output with the scores.")
    ] = None,
) -> None:
    """Score an engine of your own on this project's evaluation set, and print JSON."""
    from narrowgauge.project.score import score_engine

    with reporting():
        print(json.dumps(score_engine(engine, output), indent=2))


@app.command()
def doctor() -> None:
    """Show what is installed and what backend=auto would choose, and try an engine on a GPU."""
    from narrowgauge.project.doctor import findings

    with reporting():
        for name, finding in findings():
            print(f"{name:<14}{finding}")
