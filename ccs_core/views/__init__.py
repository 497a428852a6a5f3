"""What one agent has seen, and whether its write may pass.

A *view* maps each key to the version that its agent saw. Reads are always current, and move the
view. A write passes if the view's version is still the key's:

    Ana reads "plan"        her view: plan → 1
    Bob writes "plan"       the key is at 2
    Ana writes "plan"       1 is not 2: refused, with the merge of both as its repair
    Ana writes the repair   it keeps Bob's change, so it passes as 3

`view` is the public face, and `observations` the map. Every write takes one path: `writer` reads
the key's head, asks `judge`, and commits on condition that the head has not moved. `judge_stale`
and `repairs` deal with a stale write, and `open_refusals` follows it until the change is saved.
An `Engine` is the parts that all views of one core share.
"""
