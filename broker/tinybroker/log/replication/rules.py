"""What a topic's settings ask of each batch."""

from tinybroker.config.topic import TopicConfig
from tinybroker_protocol.records import Compression, Rules


def validation_rules(config: TopicConfig) -> Rules:
    compression, level = {
        "producer": (None, None),
        "uncompressed": (Compression.NONE, None),
        "gzip": (Compression.GZIP, config.compression_gzip_level),
        "snappy": (Compression.SNAPPY, None),
        "lz4": (Compression.LZ4, config.compression_lz4_level),
        "zstd": (Compression.ZSTD, config.compression_zstd_level),
    }[config.compression_type]
    return Rules(
        max_batch_bytes=config.max_message_bytes,
        max_record_bytes=config.max_decompressed_message_bytes,
        compacted=config.compact,
        log_append_time=config.message_timestamp_type == "LogAppendTime",
        timestamp_before_max_ms=config.message_timestamp_before_max_ms,
        timestamp_after_max_ms=config.message_timestamp_after_max_ms,
        compression=compression,
        compression_level=level,
    )
