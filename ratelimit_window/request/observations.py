"""What requests show about the site's set-up, such as a field that never arrives.

A worker only adds to a number here. The numbers go into the store with the totals, where
`operations.activity.observed` reads them for all workers.
"""

from collections import defaultdict

# By subject, which is spelt like a limit's name, and by fact, which is a short word.
pending: dict[tuple[str, str], int] = defaultdict(int)
