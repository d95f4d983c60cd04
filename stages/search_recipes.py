from narrowgauge import run_stage

run_stage("search_recipes")
