"""`hierlib.spark.score` in a plain session, as a whole command: MODEL INPUT OUTPUT."""

import os
import sys

from pyspark.sql import SparkSession

import hierlib.spark

if __name__ == "__main__":
    model, source, target = sys.argv[1:]
    os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
    spark = SparkSession.builder.master("local[*]").config("spark.ui.enabled", "false").getOrCreate()
    hierlib.spark.score(spark.read.parquet(source), model).write.parquet(target, "overwrite")
