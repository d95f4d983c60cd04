"""Write the repository's dvc.yaml from the table of stages: python tools/write_pipeline.py"""

from pathlib import Path

from narrowgauge.pipeline.dvc_file import dvc_text

if __name__ == "__main__":
    (Path(__file__).parents[1] / "dvc.yaml").write_text(dvc_text())
