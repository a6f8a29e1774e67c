# The deployments, for `robofeed serve` and for `prefect deploy --all`.
name: robofeed
pull: []

definitions:
  pool: &pool  # For `prefect deploy` only.
    name: robofeed
    job_variables: {working_dir: "{{ $PWD }}"}  # Where the profiles are, and the results go.
  pretrain: &pretrain
    name: pretrain
    parameters: {profile: pretrain}
    tags: [robofeed, pretrain]
    concurrency_limit: 1
    work_pool: *pool
  finetune: &finetune
    name: finetune
    parameters: {profile: finetune}
    tags: [robofeed, finetune]
    concurrency_limit: 1
    work_pool: *pool
  compute_stats: &compute_stats
    entrypoint: robofeed.flows.compute_stats.compute_stats
    description: Compute exact statistics of each dataset and of the mixture.
  convert_dataset: &convert_dataset
    entrypoint: robofeed.flows.convert_dataset.convert_dataset
    description: Convert what is new in each dataset into its LMDB store.
  refill_buffer: &refill_buffer
    entrypoint: robofeed.flows.refill_buffer.refill_buffer
    description: Fill the shuffle buffer, then replace what is drawn until cancelled.
  preflight: &preflight
    entrypoint: robofeed.flows.preflight.preflight
    description: Check CAN buses, GPUs, data and disk.
  check_data: &check_data
    entrypoint: robofeed.flows.check_data.check_data
    description: Find the faults in each dataset's episodes.
  prepare: &prepare
    entrypoint: robofeed.flows.prepare.prepare
    description: Do all that train does to the data, with no job.
  train: &train
    entrypoint: robofeed.flows.train.train
    description: Check the rig, prepare the data, and run the training command.
  benchmark_formats: &benchmark_formats
    entrypoint: robofeed.flows.benchmark_formats.benchmark_formats
    description: Measure six storage formats on a sample of each dataset, and recommend one.

deployments:
  - <<: [*compute_stats, *pretrain]
  - <<: [*compute_stats, *finetune]
  - <<: [*convert_dataset, *pretrain]
  - <<: [*convert_dataset, *finetune]
  - <<: [*refill_buffer, *pretrain]
  - <<: [*refill_buffer, *finetune]
  - <<: [*preflight, *pretrain]
  - <<: [*preflight, *finetune]
  - <<: [*check_data, *pretrain]
  - <<: [*check_data, *finetune]
  - <<: [*prepare, *pretrain]
  - <<: [*prepare, *finetune]
  - <<: [*train, *pretrain]
  - <<: [*train, *finetune]
  - <<: [*benchmark_formats, *pretrain]
  - <<: [*benchmark_formats, *finetune]
