"""Read and replace batches of a catalog table. A companion table stores each batch's manifest."""

from contextlib import suppress
from dataclasses import dataclass
from itertools import dropwhile

from pyspark.errors import AnalysisException
from pyspark.sql import Column, DataFrame, DataFrameWriterV2, SparkSession
from pyspark.sql import functions as sql

from hierlib.engine.columns import quote_column
from hierlib.engine.tuning import get_property, override_properties
from hierlib.runtime.errors import InputError
from hierlib.storage.earlier_batches import select_earlier_ids
from hierlib.storage.manifest import BATCH_COLUMN, FinishedManifest, ScoredManifest, parse_manifest

MANIFESTS_SUFFIX = "_manifests"
MANIFEST_COLUMN = "manifest"
ICEBERG = "iceberg"
_TRANSACTIONAL_FORMATS = (ICEBERG, "delta")
# With these, an overwrite replaces only the partitions that it writes, and only once their files are complete.
_DYNAMIC_OVERWRITE_PROPERTIES = {
    "spark.sql.sources.partitionOverwriteMode": "dynamic",
    "hive.exec.dynamic.partition.mode": "nonstrict",
}
_COMMIT_PROTOCOL_KEY = "spark.sql.sources.commitProtocolClass"
_CLOUD_COMMIT_PROTOCOL = "org.apache.spark.internal.io.cloud.PathOutputCommitProtocol"
# These are Spark's and Hadoop's defaults. S3A's committers refuse a dynamic overwrite, which renames files.
_RENAMING_COMMITTER_PROPERTIES = {
    _COMMIT_PROTOCOL_KEY: "org.apache.spark.sql.execution.datasources.SQLHadoopMapReduceCommitProtocol",
    "spark.sql.parquet.output.committer.class": "org.apache.parquet.hadoop.ParquetOutputCommitter",
    "fs.s3a.committer.name": "file",
}


@dataclass(frozen=True)
class TableBatch:
    """One partition of a table that is partitioned by `batch` alone."""

    spark: SparkSession
    table: str
    batch: str

    def __str__(self) -> str:
        """Return the catalog table's name, without the batch id."""
        return self.table

    @property
    def manifest_batch(self) -> "TableBatch":
        """Return this batch's one-row partition of the manifests table."""
        return TableBatch(self.spark, self.table + MANIFESTS_SUFFIX, self.batch)

    @property
    def _quoted_table(self) -> str:
        """Return the table's name for SQL, with each dot-separated part in backticks."""
        return ".".join(f"`{part}`" for part in self.table.split("."))

    @property
    def _is_in_batch(self) -> Column:
        """Return the condition that selects the batch's rows in the table."""
        return quote_column(BATCH_COLUMN) == self.batch

    def read_rows(self) -> DataFrame:
        """Return the batch's rows, without the partition column."""
        return self.spark.table(self.table).where(self._is_in_batch).drop(BATCH_COLUMN)

    def read_manifest(self) -> ScoredManifest | FinishedManifest | None:
        """Return the batch's manifest, or None unless hierlib has published the batch completely."""
        texts = self.read_manifest_texts()
        return parse_manifest(texts[0], self.table) if texts and texts[0] else None

    def read_earlier_manifests(self) -> list[ScoredManifest | FinishedManifest | None]:
        """Read the manifests of the batches before this one, latest first. An incomplete batch gives None."""
        if not has_table(self.spark, self.manifest_batch.table):
            return []
        rows = self.spark.table(self.manifest_batch.table)
        batch_ids = select_earlier_ids((row[0] for row in rows.select(BATCH_COLUMN).collect()), self.batch)
        selected_rows = rows.where(sql.col(BATCH_COLUMN).isin(batch_ids)).select(BATCH_COLUMN, MANIFEST_COLUMN)
        text_by_id = {row[BATCH_COLUMN]: row[MANIFEST_COLUMN] for row in selected_rows.collect()}
        manifests = []
        for batch_id in batch_ids:
            with suppress(InputError):  # A later release wrote that manifest.
                manifests.append(parse_manifest(text_by_id.get(batch_id) or "", self.table))
        return manifests

    def write_manifest_text(self, text: str | None) -> None:
        """Store `text` as the batch's manifest. None marks the batch as incomplete while it is being published."""
        self.manifest_batch.overwrite(self.create_manifest_row(text))

    def read_details(self) -> dict[str, str]:
        """Return the table's metadata by name, such as `Provider` and `Location`."""
        description = self.spark.sql(f"DESCRIBE TABLE EXTENDED {self._quoted_table}").collect()
        return {row[0]: row[1] for row in dropwhile(lambda row: not row[0].startswith("# Detailed"), description)}

    def create_table(self, rows: DataFrame) -> None:
        """Create an empty table with the schema of `rows` in the catalog's default format, unless it exists."""
        if not has_table(self.spark, self.table):
            empty_rows = self.add_batch_column(rows).limit(0)
            with override_properties(self.spark, _choose_committer_properties(self.spark)):
                empty_rows.write.partitionBy(BATCH_COLUMN).mode("ignore").saveAsTable(self._quoted_table)

    def drop_table(self) -> None:
        """Drop the whole table, if it exists."""
        self.spark.sql(f"DROP TABLE IF EXISTS {self._quoted_table}")

    def overwrite(self, rows: DataFrame) -> None:
        """Replace the batch with `rows`, creating the table if necessary.

        Empty `rows` remove the batch's rows only in a transactional format. `clear` removes them in every format.
        """
        self.create_table(rows)
        if self._is_transactional():
            self._create_transactional_writer(rows).overwrite(self._is_in_batch)
        else:
            self._overwrite_dynamically(rows)

    def write_zero_rows(self, rows: DataFrame) -> None:
        """Run the write of `overwrite` with the schema of `rows`, but neither add nor remove any row."""
        if self._is_transactional():
            self._create_transactional_writer(rows.limit(0)).append()
        else:
            self._overwrite_dynamically(rows.limit(0))

    def clear(self) -> None:
        """Remove the batch's rows, whatever the session's overwrite mode."""
        empty_rows = self.spark.createDataFrame([], self.read_rows().schema)
        if self._is_transactional():
            self._create_transactional_writer(empty_rows).overwrite(self._is_in_batch)
            return
        partition = f"PARTITION ({BATCH_COLUMN} = '{self.batch}')"  # A batch ID contains no quotes.
        statement = f"INSERT OVERWRITE {self._quoted_table} {partition} SELECT * FROM {{empty_rows}}"
        self.spark.sql(statement, empty_rows=empty_rows)

    def read_manifest_texts(self) -> list[str | None]:
        """Return a list of the one stored manifest text, or an empty list if publishing never began."""
        if not has_table(self.spark, self.manifest_batch.table):
            return []
        rows = self.manifest_batch.read_rows()
        return [row[0] for row in rows.limit(1).collect()] if rows.columns == [MANIFEST_COLUMN] else []

    def create_manifest_row(self, text: str | None) -> DataFrame:
        """Return a one-row DataFrame whose MANIFEST_COLUMN is `text`: a run's manifest as JSON, or null."""
        return self.spark.range(1, numPartitions=1).select(sql.lit(text).cast("string").alias(MANIFEST_COLUMN))

    def add_batch_column(self, rows: DataFrame) -> DataFrame:
        """Return `rows` with the partition column BATCH_COLUMN appended, set to this batch's id."""
        return rows.select("*", sql.lit(self.batch).alias(BATCH_COLUMN))

    def _is_transactional(self) -> bool:
        return self.read_details().get("Provider") in _TRANSACTIONAL_FORMATS

    def _select_table_columns(self, rows: DataFrame) -> DataFrame:
        """Return `rows` with the batch column, in the table's column order. `insertInto` matches by position."""
        column_names = self.spark.table(self.table).columns
        return self.add_batch_column(rows).select(*map(quote_column, column_names))

    def _create_transactional_writer(self, rows: DataFrame) -> DataFrameWriterV2:
        """Create a writer of `rows` as this batch, for a table in a transactional format."""
        # By default Iceberg shuffles on the partition column, which sends the whole batch to one task.
        return self._select_table_columns(rows).writeTo(self._quoted_table).option("distribution-mode", "none")

    def _overwrite_dynamically(self, rows: DataFrame) -> None:
        """Replace the batch's partition with `rows`, in a format that is not transactional, unless `rows` is empty."""
        table_rows = self._select_table_columns(rows)
        properties = _DYNAMIC_OVERWRITE_PROPERTIES | _choose_committer_properties(self.spark)
        with override_properties(self.spark, properties):
            table_rows.write.insertInto(self._quoted_table, overwrite=True)


def has_table(spark: SparkSession, name: str) -> bool:
    """Return whether the catalog has a table or view called `name`. An invalid name gives False."""
    try:
        return spark.catalog.tableExists(name)
    except AnalysisException:
        return False


def _choose_committer_properties(spark: SparkSession) -> dict[str, str]:
    """Return the properties that `spark` needs to have a committer that can overwrite partitions dynamically."""
    uses_cloud_committer = get_property(spark, _COMMIT_PROTOCOL_KEY) == _CLOUD_COMMIT_PROTOCOL
    return _RENAMING_COMMITTER_PROPERTIES if uses_cloud_committer else {}
