# hierlib's settings on a cluster: spark-submit ... jobs/score.py --config conf/cluster.yaml
#
# The keys are as in local.yaml. The master, the deploy mode and Spark's properties are spark-submit's to set: see
# airflow-cluster.yaml.

train:
  model: distilled # automates more than fast, at nearly its speed; add student-layers: 2 if the night has time to spare
  precision: 0.95
  text-column: [activity, products]
  code-column: nace
  encoder: /srv/hierlib/encoders/all-MiniLM-L6-v2 # a directory on the driver, so that no download is needed
  calibration-data: /srv/hierlib/data/random-sample.parquet # or a URI, or a catalog table

score:
  top-k: 3
  # input-format: delta # for anything but Parquet, ORC, CSV, TSV, xlsx and JSON Lines

promote:
  min-rows: 2000
