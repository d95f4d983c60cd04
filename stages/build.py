import sys

from narrowgauge import run_stage

run_stage("build", *sys.argv[1:])
