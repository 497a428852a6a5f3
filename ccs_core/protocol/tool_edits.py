"""Whether a tool worked from the store's current value, or from its model's stale one.

We have the value before and after the tool ran, and its arguments. What the result holds and the
arguments lack can only have come from the store.
"""

from collections import Counter

from ccs_core.protocol.changes import Delta, Statements
from ccs_core.protocol.peek import keeps_peer_changes
from ccs_core.protocol.repair import extends
from ccs_core.protocol.statements import ITEM, is_comparable, numbers, statements_in, words
from ccs_core.protocol.values import Payload


def builds_on(seen: Payload, theirs: Payload, write: Payload, arguments: object) -> bool:
    """The model saw `seen`, peers made it `theirs`, and the tool left `write`."""
    if not all(map(is_comparable, (seen, theirs, write))):
        return False
    peers, own, given = Delta(seen, theirs), Delta(theirs, write), statements_in(arguments)
    if numbers(_counted(peers, own)) & numbers(given):
        return False  # The model did the counting, from an old number.
    if write == theirs or extends(seen, theirs, write):
        return True
    gone, back = map(Counter, peers.lacking_exactly(own.after))
    if back or not (write.exists and keeps_peer_changes([(seen, theirs)], theirs, write)):
        return False
    if own.removed and not own.added and not words(own.removed) & words(given):
        return False  # Perhaps by its place in a list, where something else is now.
    if peers.counts and gone.keys() == peers.added.keys():
        return False  # Nothing shows that the tool went on from the peer's number.
    continued = Counter(one for one in gone if one.shape not in peers.counts)
    return not continued or not words(continued) - words(peers.before) <= words(given)


def adds_to(theirs: Payload, write: Payload, arguments: object) -> bool:
    """For when what the model saw is not known: the tool took nothing away."""
    if not (is_comparable(theirs) and is_comparable(write)):
        return False
    own, given = Delta(theirs, write), statements_in(arguments)
    counters = Counter(one for one in own.before if one.is_quantity and ITEM not in one.path)
    if own.removed or numbers(counters) & numbers(given):
        return False
    return not words(own.before) <= words(given)


def _counted(peers: Delta, own: Delta) -> Statements:
    """What the result says where peers may have counted. A new row's id is no count."""
    replaced = {one.shape for one in peers.removed}
    shapes = {shape for shape in peers.counts if shape in replaced or ITEM not in shape.path}
    return Counter(one for one in own.after if one.shape in shapes)
