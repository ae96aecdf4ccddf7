# @package _global_
# A CSV, TSV or Parquet file, or a workbook, at data.root. --help lists the options.
data:
  name: table
partition: auto
f: null # both are made to fit the number of clients
fhat: null
rounds: 100
lr: 0.015
