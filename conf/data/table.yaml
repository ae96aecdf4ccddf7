# @package _global_
# A CSV, TSV or Parquet file, or a workbook, at data.root. --help lists the options.
data:
  name: table
partition: auto
f: null # Nobody attacks unless a key asks for it. Then f and fhat are fitted to the clients.
fhat: null
rounds: 100
lr: 0.015
