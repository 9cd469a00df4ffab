"""The benchmarks, by `config.study`. A benchmark's module is imported only when it runs."""

# Each value is "module:function". The function takes the config and the workdir, and locks the
# workdir with `experiments.workdir.lock_workdir`.
BENCHMARKS = {
    "forecast_ablation": "experiments.benchmarks.run:run_benchmark",
    "forecast_between_frames": "experiments.benchmarks.run:run_benchmark",
    "forecast_eth_ucy": "experiments.benchmarks.run:run_benchmark",
    "forecast_irregular": "experiments.benchmarks.run:run_benchmark",
    "forecast_jaad_boxes": "experiments.benchmarks.run:run_benchmark",
    "forecast_routes": "experiments.benchmarks.run:run_benchmark",
    "forecast_zero_shot": "experiments.benchmarks.zero_shot:run_benchmark",
    "pendulum": "experiments.benchmarks.pendulum.run:run_benchmark",
    "physionet": "experiments.benchmarks.physionet.run:run_benchmark",
    "pretrain": "experiments.pretraining.run:run_pretraining",
    "series": "experiments.benchmarks.series.run:run_benchmark",
}
