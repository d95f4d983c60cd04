import sys

from narrowgauge import run_stage

run_stage("decode", *sys.argv[1:])
