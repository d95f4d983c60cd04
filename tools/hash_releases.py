"""Write what `upgrade` knows of each stored release's files: python tools/hash_releases.py"""

import json
import shutil
import tempfile
from collections import defaultdict
from pathlib import Path

from narrowgauge.commands.upgrade.pipeline import parts_of
from narrowgauge.commands.upgrade.released import TABLE, short_hash
from narrowgauge.commands.workflow import Workflow
from narrowgauge.configuration import paths
from narrowgauge.configuration.conf_folder import yaml_files
from narrowgauge.configuration.params import load_document
from narrowgauge.configuration.template import generated_files, project_format


def given(project: Path) -> dict[str, object]:
    choices = (path.relative_to(project) for path in yaml_files(project / paths.CONF))
    names = (paths.PIPELINE, *generated_files(project), *choices)
    texts = {name.as_posix(): (project / name).read_text() for name in names}
    workflow = Workflow(project / paths.WORKFLOW)
    texts[paths.WORKFLOW.as_posix()] = workflow.bare_text(workflow.path.read_text())
    return texts | parts_of(load_document(texts[paths.PIPELINE.name]))


if __name__ == "__main__":
    table = defaultdict(dict)
    for archive in sorted(Path(__file__).parents[1].glob("tests/stored/*.zip")):
        with tempfile.TemporaryDirectory() as folder:
            shutil.unpack_archive(archive, folder)
            version = project_format(Path(folder, "project", paths.CONF))
            for name, content in given(Path(folder, "project")).items():
                table[name][version] = short_hash(content)
    rows = (f"  {json.dumps(name)}: {json.dumps(table[name])}" for name in sorted(table))
    TABLE.write_text("{\n" + ",\n".join(rows) + "\n}\n")
