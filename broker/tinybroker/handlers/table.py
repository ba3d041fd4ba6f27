"""Every API that a node serves, with its versions. ApiVersions and the docs are made from it."""

from tinybroker_protocol.api_keys import ApiKey

from tinybroker.handlers.api import Api, Stage

APIS = (
    Api(ApiKey.API_VERSIONS, 0, 5, stage=Stage.BOUND),
    # Records
    Api(ApiKey.PRODUCE, 3, 13, concurrent=True),
    Api(ApiKey.FETCH, 4, 18),
    Api(ApiKey.LIST_OFFSETS, 1, 11),
    Api(ApiKey.OFFSET_FOR_LEADER_EPOCH, 2, 4),
    Api(ApiKey.DELETE_RECORDS, 0, 2),
    Api(ApiKey.DESCRIBE_LOG_DIRS, 1, 5),
    # Topics and settings
    # Groups and offsets
    # Transactions
    # The cluster
    # Between nodes
)

BY_KEY = {api.key: api for api in APIS}
