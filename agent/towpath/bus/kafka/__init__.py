"""The bus on Kafka.

It stands on aiokafka's connections, requests and record batches, and on its consumer for group membership.
Reading and writing do not use its consumer and producer, because those create a missing topic with the
broker's defaults, hide why a connection failed, retry and stop without a deadline, and stall for good on
one record with a header name that is not UTF-8.
"""

import logging

from towpath.bus.kafka.bus import open_kafka

__all__ = ["open_kafka"]

# Whatever matters comes back as an error of ours.
logging.getLogger("aiokafka").setLevel(logging.CRITICAL + 1)
