"""What the connections of one node share."""

from tinybroker.handlers.dispatch import Dispatcher
from tinybroker.network.admission import Admission, Capacity
from tinybroker.network.buffers import Buffers
from tinybroker.network.complaints import Complaints
from tinybroker.network.turns import Turns


class Commons:
    def __init__(self, dispatcher: Dispatcher, capacity: Capacity) -> None:
        services = dispatcher.services
        self.dispatcher = dispatcher
        self.admission = Admission(services, capacity)
        self.buffers = Buffers(lambda: services.config())
        self.complaints = Complaints(services.tasks, services.ports.meter)
        self.turns = Turns(services.tasks, services.ports.clock.precise_s)
        self.closed = False
