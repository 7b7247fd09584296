"""An error in a receiver is logged and goes no further."""

from django.dispatch import Signal

# Arguments: request (None for Limit.hit) and decision. The sender is the limit's name.
request_refused = Signal()

# Arguments: healthy and problem. Sent by each process that sees its store go down or come back.
store_changed = Signal()
