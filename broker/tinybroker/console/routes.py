"""Every call that the page can make, as `POST /console/api/NAME`. The supervisor adds its own."""

from tinybroker.console import browsing, cluster, groups, schemas, sending, topics
from tinybroker.console.calls import ConsoleRoute

ROUTES = {
    "pulse": ConsoleRoute(cluster.pulse),
    "cluster": ConsoleRoute(cluster.overview),
    "replication": ConsoleRoute(cluster.replication),
    "topics": ConsoleRoute(topics.listing),
    "topic_names": ConsoleRoute(topics.names),
    "partitions": ConsoleRoute(topics.partitions),
    "settings": ConsoleRoute(topics.settings),
    "create_topic": ConsoleRoute(topics.create, changes=True),
    "configure_topic": ConsoleRoute(topics.configure, changes=True),
    "grow_topic": ConsoleRoute(topics.grow, changes=True),
    "purge_topic": ConsoleRoute(topics.purge, changes=True),
    "delete_topic": ConsoleRoute(topics.delete, changes=True),
    "records": ConsoleRoute(browsing.step),
    "record": ConsoleRoute(browsing.whole_record),
    "send": ConsoleRoute(sending.send, changes=True),
    "send_again": ConsoleRoute(sending.send_again, changes=True),
    "groups": ConsoleRoute(groups.listing),
    "group": ConsoleRoute(groups.describe),
    "preview_reset": ConsoleRoute(groups.preview_reset),
    "reset_offsets": ConsoleRoute(groups.reset, changes=True),
    "transactions": ConsoleRoute(groups.transactions),
    "subjects": ConsoleRoute(schemas.listing),
    "subject": ConsoleRoute(schemas.describe),
    "difference": ConsoleRoute(schemas.difference),
    "check_draft": ConsoleRoute(schemas.check_draft),
}
