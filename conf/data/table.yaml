# @package _global_
# A CSV, TSV or Parquet file at data.root. Options: label, client, drop, task, test, header, decimal.
data:
  name: table
partition: auto
rounds: 100
