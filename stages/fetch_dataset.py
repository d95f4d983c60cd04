from narrowgauge import run_stage

run_stage("fetch_dataset")
