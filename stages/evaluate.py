import sys

from narrowgauge import run_stage

run_stage("evaluate", *sys.argv[1:])
