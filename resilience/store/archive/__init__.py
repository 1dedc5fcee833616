"""The warm and cold tiers. Only `parquet` and `scanning` import the heavy libraries."""
