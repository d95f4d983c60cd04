from narrowgauge import run_stage

run_stage("rank_layers")
