# @package _global_
# A CSV, TSV or Parquet file at data.root. --help lists the options.
data:
  name: table
partition: auto
rounds: 100
lr: 0.015
